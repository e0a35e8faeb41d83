"""Pretrained backbones: finding their files, and loading them through timm or Transformers."""
