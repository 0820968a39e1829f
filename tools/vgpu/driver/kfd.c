// Answers the ioctls and mappings of /dev/kfd. Video memory is ordinary memory of this process.
#include "vgpu.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { PAGE = 4096, EVENT_SLOTS = 4096 };
static const uint64_t FREE_MEMORY = 15ull << 30;
static uint32_t memory_event;

// Older kernels' headers lack this one. Only AMD's own build of the driver has the calls from 0x80 on, for legacy IPC.
enum { EXPORT_DMABUF = 0x24, FIRST_OUT_OF_TREE = 0x80 };
struct export_args { uint64_t handle; uint32_t flags, descriptor; };

// The runtime reserves huge ranges, so a page must exist only once it is touched.
void *mmap(void *address, size_t size, int protection, int flags, int descriptor, off_t offset) {
  if (!(flags & MAP_ANONYMOUS) && is_virtual_device(descriptor)) {
    flags = (flags & MAP_FIXED) | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    return (void *)syscall(SYS_mmap, address, size, PROT_READ | PROT_WRITE, flags, -1, 0);
  }
  return (void *)syscall(SYS_mmap, address, size, protection, flags, descriptor, offset);
}
void *mmap64(void *address, size_t size, int protection, int flags, int descriptor, off64_t offset) {
  return mmap(address, size, protection, flags, descriptor, offset);
}

// The virtual machine may have NUMA nodes that the real one lacks.
long mbind(void) { return 0; }

static void get_version(struct kfd_ioctl_get_version_args *args) { args->major_version = 1, args->minor_version = 13; }

static void get_apertures(struct kfd_ioctl_get_process_apertures_new_args *args) {
  struct kfd_process_device_apertures *apertures = (void *)args->kfd_process_device_apertures_ptr;
  uint32_t count = 0;
  for (int node = 0; count < args->num_of_nodes; node++) {
    char path[64];
    snprintf(path, sizeof path, "/sys/class/kfd/kfd/topology/nodes/%d/gpu_id", node);
    FILE *file = fopen(path, "r");
    if (!file) break;
    uint32_t id;
    if (fscanf(file, "%u", &id) == 1 && id)
      apertures[count++] = (struct kfd_process_device_apertures){
          .lds_base = 1ull << 48,     .lds_limit = (1ull << 48) + UINT32_MAX,
          .scratch_base = 2ull << 48, .scratch_limit = (2ull << 48) + UINT32_MAX,
          .gpuvm_base = 0x10000,      .gpuvm_limit = (1ull << 47) - 1,
          .gpu_id = id,
      };
    fclose(file);
  }
  args->num_of_nodes = count;
}

static void allocate(struct kfd_ioctl_alloc_memory_of_gpu_args *args) {
  static uint64_t allocations;
  uint64_t number = __atomic_add_fetch(&allocations, 1, __ATOMIC_RELAXED);
  args->handle = (uint64_t)args->gpu_id << 32 | number;
  if (args->flags & KFD_IOC_ALLOC_MEM_FLAGS_VRAM) mprotect((void *)args->va_addr, args->size, PROT_READ | PROT_WRITE);
  if (!(args->flags & KFD_IOC_ALLOC_MEM_FLAGS_USERPTR)) args->mmap_offset = number * PAGE;
}

static void map(struct kfd_ioctl_map_memory_to_gpu_args *args) { args->n_success = args->n_devices; }
static void unmap(struct kfd_ioctl_unmap_memory_from_gpu_args *args) { args->n_success = args->n_devices; }
static void get_free_memory(struct kfd_ioctl_get_available_memory_args *args) { args->available = FREE_MEMORY; }

static void create_event(struct kfd_ioctl_create_event_args *args) {
  static uint32_t events;
  args->event_id = args->event_trigger_data = __atomic_add_fetch(&events, 1, __ATOMIC_RELAXED);
  args->event_slot_index = args->event_id % EVENT_SLOTS;
  if (!args->event_page_offset) args->event_page_offset = PAGE;
  if (args->event_type == KFD_IOC_EVENT_MEMORY) memory_event = args->event_id;
}

// Always a spurious wake-up, after which the runtime looks at its signals again.
static void wait_for_events(struct kfd_ioctl_wait_events_args *args) {
  struct kfd_event_data *events = (void *)args->events_ptr;
  usleep(2000);
  args->wait_result = KFD_IOC_WAIT_RESULT_COMPLETE;
  for (uint32_t i = 0; i < args->num_events; i++)
    if (gpu_with_page_fault() && events[i].event_id == memory_event)
      events[i].memory_exception_data = (struct kfd_hsa_memory_exception_data){
          .failure.NotPresent = 1, .va = 0x7f0000001000, .gpu_id = gpu_with_page_fault()};
}

static void get_clocks(struct kfd_ioctl_get_clock_counters_args *args) {
  args->gpu_clock_counter = args->cpu_clock_counter = args->system_clock_counter = nanoseconds();
  args->system_clock_freq = 1000000000;
}

// A negative mode asks for the current one.
static void set_xnack(struct kfd_ioctl_set_xnack_mode_args *args) {
  if (args->xnack_enabled < 0) args->xnack_enabled = 0;
}

// The buffer cannot be opened by another process, but RCCL's ranks within one process need only that it is exported.
static bool export_buffer(struct export_args *args) {
  if (getenv("VGPU_NO_SHARING")) return false;
  args->descriptor = memfd_create("vgpu-buffer", MFD_CLOEXEC);
  return true;
}

// By number alone, because the sizes of the arguments differ between releases.
static bool answer(unsigned number, void *args) {
  switch (number) {
    case _IOC_NR(AMDKFD_IOC_GET_VERSION): get_version(args); break;
    case _IOC_NR(AMDKFD_IOC_GET_PROCESS_APERTURES_NEW): get_apertures(args); break;
    case _IOC_NR(AMDKFD_IOC_ALLOC_MEMORY_OF_GPU): allocate(args); break;
    case _IOC_NR(AMDKFD_IOC_MAP_MEMORY_TO_GPU): map(args); break;
    case _IOC_NR(AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU): unmap(args); break;
    case _IOC_NR(AMDKFD_IOC_AVAILABLE_MEMORY): get_free_memory(args); break;
    case _IOC_NR(AMDKFD_IOC_CREATE_EVENT): create_event(args); break;
    case _IOC_NR(AMDKFD_IOC_WAIT_EVENTS): wait_for_events(args); break;
    case _IOC_NR(AMDKFD_IOC_CREATE_QUEUE): create_queue(args); break;
    case _IOC_NR(AMDKFD_IOC_DESTROY_QUEUE): destroy_queue(((struct kfd_ioctl_destroy_queue_args *)args)->queue_id); break;
    case _IOC_NR(AMDKFD_IOC_GET_CLOCK_COUNTERS): get_clocks(args); break;
    case _IOC_NR(AMDKFD_IOC_SET_XNACK_MODE): set_xnack(args); break;
    case _IOC_NR(AMDKFD_IOC_SVM): return false;
    case EXPORT_DMABUF: return export_buffer(args);
  }
  return number < FIRST_OUT_OF_TREE;  // The others need only succeed.
}

int ioctl(int descriptor, unsigned long request, ...) {
  va_list rest;
  va_start(rest, request);
  void *args = va_arg(rest, void *);
  va_end(rest);
  if (!is_virtual_device(descriptor)) return syscall(SYS_ioctl, descriptor, request, args);
  if (_IOC_TYPE(request) == AMDKFD_IOCTL_BASE && answer(_IOC_NR(request), args)) return 0;
  errno = EINVAL;
  return -1;
}
