"""Models, GPUs and the time that their work takes."""
