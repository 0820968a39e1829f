"""The machinery of fsdp2-load and fsdp2-ties. docs/fsdp2.md describes it. These modules import torch."""
