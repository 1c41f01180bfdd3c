"""From a graph to dispatches, each an expression over the axes of one kernel."""
