"""Which of hipBLASLt's real kernels a LoRA weight's gradient gets on RDNA4."""

import re

JOB = """
import ctypes
from ctypes import byref, c_float, c_int, c_int64, c_size_t, c_uint64, c_void_p

import torch
from hf_rocm_patches.patches.peft.lora_gradients_rdna4.reproducer import lora_layer
from hf_rocm_patches.testing.low_precision import as_if_on_gpu
from torch.utils._python_dispatch import TorchDispatchMode
from tools.vgpu import hip

hip.attach_torch()
library, memory = hip.library("hipblaslt"), hip.malloc(1 << 28)

def call(name, *arguments):
    assert getattr(library, "hipblasLt" + name)(*arguments) == 0, name

def create(name, *arguments):
    call(name + "Create", byref(made := c_void_p()), *arguments)
    return made

def layout(matrix):
    rows, columns = matrix.shape[::-1] if matrix.is_contiguous() else matrix.shape
    return create("MatrixLayout", 14, c_uint64(rows), c_uint64(columns), c_int64(rows))

class ToHipblaslt(TorchDispatchMode):
    # As torch does it: BLAS goes by column, so the operands change places.
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        if operator is torch.ops.aten.mm.default:
            product, choice = create("MatmulDesc", 2, 0), ctypes.create_string_buffer(256)
            for side, matrix in enumerate(args[::-1]):
                call("MatmulDescSetAttribute", product, side, byref(c_int(112 - matrix.is_contiguous())), c_size_t(4))
            a, b, c, room = *map(layout, (args[1], args[0], result)), c_size_t(76 << 20)
            call("MatmulPreferenceSetAttribute", wish := create("MatmulPreference"), 1, byref(room), c_size_t(8))
            call("MatmulAlgoGetHeuristic", handle, product, a, b, c, c, wish, 1, choice, byref(c_int()))
            one, zero = byref(c_float(1)), byref(c_float(0))
            operands = (one, memory, a, memory, b, zero, memory, c, memory, c)
            call("Matmul", handle, product, *operands, choice, memory, room, None)
        return result

handle, layer = create(""), lora_layer(torch.nn.Linear(4096, 64)).bfloat16()
output = layer(as_if_on_gpu(torch.zeros(1024, 4096, dtype=torch.bfloat16)))
with ToHipblaslt():
    output.backward(torch.ones_like(output))
hip.synchronize()
"""


def test_the_kernel_of_the_reports_is_no_longer_dispatched(debian_rig_with):
    rig = debian_rig_with("gfx1201")
    _, output = rig.python(JOB, VGPU_LOG="1", HF_ROCM_PATCHES_DISABLE="lora-gradients-rdna4")
    assert re.search(r"Cijk_Ailk_Bjlk_BBS\w*_MT64x64x64_\w*_DTVB1_", output), output
    status, output = rig.python(JOB, VGPU_LOG="1")
    assert status == 0 and set(re.findall(r"Cijk_(A\w{3}_B\w{3})_", output)) == {"Ailk_Bljk"}, output
