// A dispatch holds only its kernel's address. The names are learnt as HIP asks the runtime for each address.
#include "vgpu.h"

#include <stdlib.h>

enum { SYMBOL_NAME_LENGTH = 1, SYMBOL_NAME = 2, SYMBOL_KERNEL_OBJECT = 22 };

static struct kernel {
  uint64_t address;
  struct kernel *older;
  char name[];
} *newest;

int hsa_executable_symbol_get_info(uint64_t symbol, int attribute, void *result) {
  static int (*get_info)(uint64_t, int, void *);
  // RTLD_NEXT would not find a library that ctypes has loaded.
  if (!get_info) get_info = dlsym(dlopen("libhsa-runtime64.so.1", RTLD_NOW | RTLD_NOLOAD), __func__);
  int status = get_info(symbol, attribute, result);
  uint32_t length;
  if (!status && attribute == SYMBOL_KERNEL_OBJECT && !get_info(symbol, SYMBOL_NAME_LENGTH, &length)) {
    struct kernel *kernel = calloc(1, sizeof *kernel + length + 1);
    kernel->address = *(uint64_t *)result;
    get_info(symbol, SYMBOL_NAME, kernel->name);
    kernel->older = __atomic_load_n(&newest, __ATOMIC_RELAXED);
    while (!__atomic_compare_exchange_n(&newest, &kernel->older, kernel, true, __ATOMIC_RELEASE, __ATOMIC_RELAXED)) {}
  }
  return status;
}

const char *kernel_name(uint64_t address) {
  for (struct kernel *kernel = __atomic_load_n(&newest, __ATOMIC_ACQUIRE); kernel; kernel = kernel->older)
    if (kernel->address == address) return kernel->name;
  return "(the runtime's own)";
}
