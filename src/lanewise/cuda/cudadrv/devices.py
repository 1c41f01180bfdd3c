from lanewise.cuda.host.contexts import current_context as get_context
from lanewise.cuda.host.contexts import require_context
from lanewise.cuda.host.queries import close as reset
from lanewise.cuda.host.queries import gpus

__all__ = ["get_context", "gpus", "require_context", "reset"]
