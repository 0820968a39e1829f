"""AMD's real libraries over a virtual GPU. See docs/virtual-gpu.md.

This file imports nothing, because the jobs on the rig import `tools.vgpu.hip` and `tools.vgpu.libraries`.
"""
