"""libllama, for the models and GPUs that our kernels do not cover. It is an optional extra."""
