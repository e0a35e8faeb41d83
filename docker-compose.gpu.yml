# Gives the workers a GPU: docker compose -f docker-compose.yml -f docker-compose.gpu.yml up
# It needs the NVIDIA Container Toolkit. Without a GPU these containers fail to start, hence a separate file.
x-image: &image
  image: steadfed:compose-cuda

x-gpu: &gpu
  <<: *image
  deploy:
    resources:
      reservations:
        devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

services:
  prepare:
    <<: *image
    build:
      args: {TORCH: cuda}
  coordinator: *image
  site-0: *gpu
  site-1: *gpu
  site-2: *gpu
  site-3: *gpu
  adversary: *gpu
