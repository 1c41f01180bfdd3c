"""AMD GPUs, through code objects and HIP."""
