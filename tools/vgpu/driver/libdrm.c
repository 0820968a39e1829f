// The few functions of libdrm_amdgpu through which the runtime asks a render node about its GPU.
#include "vgpu.h"

#include <string.h>
#include <unistd.h>

// The start of libdrm's amdgpu_gpu_info.
struct gpu_info {
  uint32_t asic_id, chip_revision, chip_external_revision, family;
  uint64_t flags, max_engine_khz, max_memory_khz;
  char rest[376];
};
enum { FAMILY_AI = 141 };

// A handle is a descriptor plus one, so that it is never NULL.
int amdgpu_device_initialize(int descriptor, uint32_t *major, uint32_t *minor, intptr_t *handle) {
  *major = 3, *minor = 61, *handle = dup(descriptor) + 1;
  return 0;
}
int amdgpu_device_get_fd(intptr_t handle) { return handle - 1; }
int amdgpu_device_deinitialize(intptr_t handle) { return 0; }
const char *amdgpu_get_marketing_name(intptr_t handle) { return "AMD virtual GPU"; }

int amdgpu_query_gpu_info(intptr_t handle, struct gpu_info *info) {
  *info = (struct gpu_info){.family = FAMILY_AI, .max_engine_khz = 1700000, .max_memory_khz = 1600000};
  return 0;
}

int amdgpu_query_info(intptr_t handle, unsigned what, unsigned size, void *result) {
  memset(result, 0, size);
  return 0;
}

// An exported buffer gets a label, which nothing here reads back.
int amdgpu_bo_import(intptr_t handle, int type, uint32_t descriptor, intptr_t *buffer) { return *buffer = 1, 0; }
int amdgpu_bo_query_info(intptr_t buffer, void *info) { return 0; }
int amdgpu_bo_set_metadata(intptr_t buffer, void *metadata) { return 0; }
int amdgpu_bo_free(intptr_t buffer) { return 0; }
