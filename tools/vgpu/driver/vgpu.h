// A preloaded library that stands in for the amdgpu kernel driver within one process. It opens no real device.
// docs/virtual-gpu.md lists the VGPU_ variables that steer it.
#pragma once
#define _GNU_SOURCE
#include <dlfcn.h>
#include <linux/kfd_ioctl.h>
#include <stdbool.h>
#include <stdint.h>

// The function that ours of the same name hides.
#define NEXT(function)                                  \
  ({                                                    \
    static void *found;                                 \
    if (!found) found = dlsym(RTLD_NEXT, #function);    \
    (__typeof__(&function))found;                       \
  })

// files.c
bool is_virtual_device(int descriptor);

// kernel_names.c
const char *kernel_name(uint64_t address);

// queues.c
void create_queue(struct kfd_ioctl_create_queue_args *args);
void destroy_queue(uint32_t id);
uint32_t gpu_with_page_fault(void);  // 0 for none.
uint64_t nanoseconds(void);
