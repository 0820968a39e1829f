"""Adds to a machine's `sys/` what AMD's runtime needs beyond what this package reads. The figures are made up."""

from pathlib import Path

from hf_rocm_patches.hardware.topology import NODES, format_properties

_MEMORY = 16 << 30
_EVERY_GPU = {
    "vendor_id": 0x1002,
    "device_id": 0x1001,  # No real one: the runtime names some GPUs by their id, whatever their architecture.
    "simd_id_base": 0x80001000,
    "array_count": 4,
    "cu_per_simd_array": 8,
    "lds_size_in_kb": 64,
    "num_gws": 64,
    "max_slots_scratch_cu": 32,
    "num_sdma_engines": 2,
    "num_sdma_queues_per_engine": 6,
    "num_cp_queues": 8,
    "num_xcc": 1,
    "max_engine_clk_fcompute": 1700,
    "fw_version": 2590,
    "sdma_fw_version": 21,
    "capability": 0x2003A280,  # A Radeon's, without shared virtual memory, which the driver lacks.
    "debug_prop": 1495,
}
_CDNA = {"wave_front_size": 64, "simd_per_cu": 4, "simd_count": 128, "max_waves_per_simd": 8}
_RDNA = {"wave_front_size": 32, "simd_per_cu": 2, "simd_count": 64, "max_waves_per_simd": 16}
_LINK = {"type": 2, "weight": 20, "min_bandwidth": 312, "max_bandwidth": 32000, "flags": 1}
_CACHE = {"cache_line_size": 64, "type": 9}


def complete_machine(root: Path) -> None:
    """Keeps each GPU's architecture, address, ids and render node. Node 0 must be a CPU, and all link to it."""
    nodes = {int(path.parent.name): _numbers(path) for path in root.glob(f"{NODES}/*/properties")}
    gpus = [node for node in sorted(nodes) if nodes[node]["simd_count"]]
    files = {
        f"{NODES}/../generation_id": "1\n",
        f"{NODES}/../system_properties": "platform_oem 0\nplatform_id 0\nplatform_rev 0\n",
        "sys/module/amdgpu/initstate": "live\n",
    }
    for node, properties in nodes.items():
        linked = [0] if node in gpus else gpus if node == 0 else []
        files |= {f"{NODES}/{node}/{name}": text for name, text in _node_files(node, properties, linked).items()}
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    (root / "sys/devices/virtual").mkdir(parents=True, exist_ok=True)
    (root / "sys/devices/virtual/kfd").symlink_to("../../class/kfd")


def _node_files(node: int, given: dict[str, int], linked: list[int]) -> dict[str, str]:
    is_gpu = bool(given["simd_count"])
    cache_sizes = (16, 4096) if is_gpu else ()
    counts = {"caches_count": len(cache_sizes), "mem_banks_count": 1, "io_links_count": len(linked)}
    tables = {
        "properties": (_gpu_properties(given) if is_gpu else {"cpu_cores_count": 1, "simd_count": 0}) | counts,
        "mem_banks/0/properties": {"heap_type": int(is_gpu), "size_in_bytes": _MEMORY, "width": 256},
    }
    for index, other in enumerate(linked):
        tables[f"io_links/{index}/properties"] = _LINK | {"node_from": node, "node_to": other}
    files = {name: format_properties(table) for name, table in tables.items()}
    for index, size in enumerate(cache_sizes):
        cache = _CACHE | {"processor_id_low": _EVERY_GPU["simd_id_base"], "level": index + 1, "size": size}
        files[f"caches/{index}/properties"] = format_properties(cache) + "sibling_map 1,0\n"
    return files | {"gpu_id": f"{1000 + node if is_gpu else 0}\n", "name": "ip discovery\n" if is_gpu else "\n"}


def _gpu_properties(given: dict[str, int]) -> dict[str, int]:
    kept = ("gfx_target_version", "device_id", "domain", "location_id", "drm_render_minor", "unique_id")
    is_rdna = given["gfx_target_version"] >= 100000
    shape = _RDNA | {"simd_arrays_per_engine": 2} if is_rdna else _CDNA | {"simd_arrays_per_engine": 1}
    return {"cpu_cores_count": 0} | _EVERY_GPU | shape | {name: given[name] for name in kept if name in given}


def _numbers(path: Path) -> dict[str, int]:
    return {name: int(value) for name, value in map(str.split, path.read_text().splitlines())}
