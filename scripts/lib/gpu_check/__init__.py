"""scripts/gpu-check. `probes` touch the GPU, in child processes; the other modules judge them."""
