// linux/kfd_ioctl.h includes this header only for the kernel's integer types, and most machines lack it.
#include <linux/ioctl.h>
#include <linux/types.h>
