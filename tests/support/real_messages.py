"""Lines that the real libraries printed on the virtual GPU. tests/rocm/test_round_trips.py sees each printed again.

Each is the only cause of its line, or the likeliest. Times and process ids before them are cut off.
"""

_NO_TENSILE = (
    "rocBLAS error: Cannot read /usr/lib/x86_64-linux-gnu/rocblas/5/library/TensileLibrary.dat: Illegal seek for GPU "
    "arch : "
)
REAL = {
    "no-kernels": f"{_NO_TENSILE}gfx1034",
    "integrated-gpu-in-the-way": f"{_NO_TENSILE}gfx1036",
    "ray-rejects-visible-devices": "RuntimeError: Please use HIP_VISIBLE_DEVICES instead of ROCR_VISIBLE_DEVICES",
    "miopen-cache-unusable": "  what():  filesystem error: cannot set permissions: Operation not permitted "
    "[/tmp/gfx1100_16.HIP.3_5_1_.ufdb.txt]",
    "miopen-database-outdated": "src/sqlite_db.cpp:298: SQLite prepare error: Internal error while accessing SQLite "
    "database: no such column: kernel_hash",
    "temporary-folder-unusable": "MIOpen Error: filesystem error: cannot create directories: Read-only file system "
    "[/tmp/miopen-lockfiles]",
    "scratch-reclaim": "[FATAL ERROR]: HSA_NO_SCRATCH_RECLAIM=1 must be set to avoid performance degradation with the "
    "current HIP configuration. (Runtime version:70253211, GPU Firmware version:-1)",
    "ipc-mode": "hipify/src/transport/p2p.cc:256 NCCL WARN hipIpcGetMemHandle failed : invalid argument",
    "no-network-interface": "obj-x86_64-linux-gnu/hipify/src/bootstrap.cc:117 NCCL WARN Bootstrap : no socket "
    "interface found",
    "network-plugin-forced": "obj-x86_64-linux-gnu/hipify/src/plugin/net.cc:290 NCCL WARN Failed to initialize any "
    "NET plugin",
}
