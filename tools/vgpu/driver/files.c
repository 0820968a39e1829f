// Makes the process see the machine under $VGPU_ROOT, and the unpacked ROCm under $VGPU_USR, at their usual paths.
#include "vgpu.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

static const char *const MACHINE[] = {
    "/dev/dri", "/dev/kfd", "/proc/mounts", "/sys/bus/pci/devices", "/sys/class/drm", "/sys/class/kfd",
    "/sys/devices/virtual/kfd", "/sys/module/amdgpu", NULL,
};
// Where Debian's libraries look for their kernels, databases and headers.
static const char *const ROCM_DATA[] = {
    "/usr/include/hip",  "/usr/lib/clang/22",                 "/usr/lib/llvm-22",
    "/usr/share/miopen", "/usr/lib/x86_64-linux-gnu/rocblas", "/usr/lib/x86_64-linux-gnu/hipblaslt", NULL,
};

static bool starts_with(const char *text, const char *prefix) { return !strncmp(text, prefix, strlen(prefix)); }

static bool moved(const char *path, const char *const *prefixes, const char *variable, char *result) {
  for (; *prefixes; prefixes++)
    if (starts_with(path, *prefixes) && getenv(variable))
      return snprintf(result, PATH_MAX, "%s%s", getenv(variable), path) < PATH_MAX;
  return false;
}

static const char *redirect(const char *path, char *buffer) {
  return path && (moved(path, MACHINE, "VGPU_ROOT", buffer) || moved(path, ROCM_DATA, "VGPU_USR", buffer)) ? buffer : path;
}
#define REDIRECTED(path) redirect(path, (char[PATH_MAX]){0})

// As in a capture, a file of the machine that holds the name of an error refuses to open with it. Sets errno.
static bool is_refused(const char *path) {
  char file[PATH_MAX], text[8] = "";
  if (!path || !moved(path, MACHINE, "VGPU_ROOT", file)) return false;
  int descriptor = syscall(SYS_openat, AT_FDCWD, file, O_RDONLY);
  if (descriptor < 0) return false;
  bool has_text = read(descriptor, text, sizeof text - 1) > 0;
  close(descriptor);
  errno = !has_text ? 0 : starts_with(text, "EPERM") ? EPERM : starts_with(text, "EACCES") ? EACCES : 0;
  return errno;
}

static int open_at(int folder, const char *path, int flags, int mode) {
  return is_refused(path) ? -1 : syscall(SYS_openat, folder, REDIRECTED(path), flags, mode);
}

// The mode that may follow an open() call's flags.
#define MODE_AFTER(flags)              \
  ({                                   \
    va_list rest;                      \
    va_start(rest, flags);             \
    int mode = va_arg(rest, int);      \
    va_end(rest);                      \
    mode;                              \
  })

int open(const char *path, int flags, ...) { return open_at(AT_FDCWD, path, flags, MODE_AFTER(flags)); }
int open64(const char *path, int flags, ...) { return open_at(AT_FDCWD, path, flags, MODE_AFTER(flags)); }
int openat(int folder, const char *path, int flags, ...) { return open_at(folder, path, flags, MODE_AFTER(flags)); }
int __open_2(const char *path, int flags) { return open_at(AT_FDCWD, path, flags, 0); }
int __open64_2(const char *path, int flags) { return open_at(AT_FDCWD, path, flags, 0); }
DIR *opendir(const char *path) { return NEXT(opendir)(REDIRECTED(path)); }
int access(const char *path, int mode) { return NEXT(access)(REDIRECTED(path), mode); }
int stat(const char *path, struct stat *result) { return NEXT(stat)(REDIRECTED(path), result); }
int stat64(const char *path, struct stat64 *result) { return NEXT(stat64)(REDIRECTED(path), result); }
int lstat(const char *path, struct stat *result) { return NEXT(lstat)(REDIRECTED(path), result); }
int lstat64(const char *path, struct stat64 *result) { return NEXT(lstat64)(REDIRECTED(path), result); }

static ssize_t refuse_to_read(void *code, char *buffer, size_t size) {
  errno = (intptr_t)code;
  return -1;
}

// A node that a cgroup forbids can be opened but not read, and the runtime goes on only if it is so.
FILE *fopen(const char *path, const char *mode) {
  if (!is_refused(path)) return NEXT(fopen)(REDIRECTED(path), mode);
  return fopencookie((void *)(intptr_t)errno, mode, (cookie_io_functions_t){.read = refuse_to_read});
}
FILE *fopen64(const char *path, const char *mode) { return fopen(path, mode); }

// The usual name of the virtual device that a link leads to, such as /dev/kfd, or NULL.
static const char *device_behind(const char *link, char *buffer) {
  const char *root = getenv("VGPU_ROOT");
  long length = syscall(SYS_readlinkat, AT_FDCWD, link, buffer, PATH_MAX - 1);
  if (!root || length < 0) return NULL;
  buffer[length] = 0;
  return starts_with(buffer, root) && starts_with(buffer + strlen(root), "/dev/") ? buffer + strlen(root) : NULL;
}

// Asks the kernel which file it is, so that dup() and close() need no tracking.
bool is_virtual_device(int descriptor) {
  char link[32], buffer[PATH_MAX];
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  return descriptor >= 0 && device_behind(link, buffer);
}

// So that /proc/self/fd shows whether HIP has started.
ssize_t readlink(const char *link, char *result, size_t size) {
  char buffer[PATH_MAX];
  const char *device = device_behind(link, buffer);
  if (!device) return NEXT(readlink)(REDIRECTED(link), result, size);
  size_t length = strnlen(device, size);
  memcpy(result, device, length);
  return length;
}

// All below $VGPU_MOUNT is on the file system whose magic number is $VGPU_MOUNT_MAGIC.
int statfs(const char *path, struct statfs *result) {
  const char *mount = getenv("VGPU_MOUNT");
  char resolved[PATH_MAX];
  int status = NEXT(statfs)(path, result);
  if (!status && mount && realpath(path, resolved) && starts_with(resolved, mount))
    result->f_type = strtoul(getenv("VGPU_MOUNT_MAGIC"), NULL, 0);
  return status;
}
int statfs64(const char *path, struct statfs64 *result) { return statfs(path, (struct statfs *)result); }
