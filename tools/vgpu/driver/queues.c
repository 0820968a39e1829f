// A thread that drains the queues as a GPU would. Copies are carried out. Kernels are accepted and NOT executed.
#include "vgpu.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

struct queue {
  bool is_live, is_compute;
  uint32_t gpu;
  char *ring;
  uint64_t ring_size;
  volatile uint64_t *written, *read;  // In packets for a compute queue, and in bytes for a copy queue.
  struct save_area { uint32_t offsets_and_sizes[6]; uint64_t *error_reason; } *save_area;
};

// The layouts of the HSA specification and of amd_hsa_signal.h.
struct signal {
  int64_t kind;
  volatile int64_t value;
  uint64_t mailbox, event, started, ended;
};
enum { PACKET_INVALID = 1, PACKET_DISPATCH = 2, PACKET_BARRIER = 3 };
struct packet {
  uint16_t header, setup;
  uint16_t block_x, block_y;
  union {
    struct { uint16_t block_z, reserved; uint32_t grid[3], scratch, shared; uint64_t kernel, *arguments; };
    struct signal *awaited[5];
  };
  uint64_t reserved_too;
  struct signal *completion;
};
_Static_assert(sizeof(struct packet) == 64, "a packet has 64 bytes");

enum { MOST_QUEUES = 4096, DOORBELLS = 1024 };
static struct queue queues[MOST_QUEUES];
static uint32_t queue_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static volatile uint32_t faulted_gpu;

uint32_t gpu_with_page_fault(void) { return faulted_gpu; }

uint64_t nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_BOOTTIME, &now);
  return now.tv_sec * 1000000000ull + now.tv_nsec;
}

// Returns false if the kernel is one that was asked to fault, which stops its queue for good.
static bool dispatch(struct queue *queue, const struct packet *packet) {
  const char *name = kernel_name(packet->kernel), *fault = getenv("VGPU_FAULT"), *faulty = getenv("VGPU_FAULT_IN");
  if (getenv("VGPU_LOG"))
    fprintf(stderr, "vgpu: dispatch gpu=%u grid=%u block=%u %.200s\n", queue->gpu, packet->grid[0], packet->block_x, name);
  if (fault && faulty && strstr(name, faulty)) {
    if (!strcmp(fault, "memory")) faulted_gpu = queue->gpu;
    else *queue->save_area->error_reason = 1ull << (atoi(fault) - 1);
    return queue->is_live = false;
  }
  if (!strcmp(name, "__amd_rocclr_copyBuffer.kd"))  // HIP's small copies.
    memmove((void *)packet->arguments[1], (void *)packet->arguments[0], packet->arguments[2]);
  return true;
}

static bool take_compute_packet(struct queue *queue) {
  struct packet *packet = (void *)(queue->ring + *queue->read * sizeof *packet % queue->ring_size);
  uint8_t type = __atomic_load_n(&packet->header, __ATOMIC_ACQUIRE);
  if (type == PACKET_INVALID) return false;  // Still being written.
  for (int i = 0; type == PACKET_BARRIER && i < 5; i++)
    if (packet->awaited[i] && packet->awaited[i]->value) return false;
  if (type == PACKET_DISPATCH && !dispatch(queue, packet)) return false;
  struct signal *completion = packet->completion;
  packet->header = PACKET_INVALID;
  __atomic_add_fetch(queue->read, 1, __ATOMIC_RELEASE);
  if (completion) {
    completion->ended = nanoseconds(), completion->started = completion->ended - 1000;
    __atomic_sub_fetch(&completion->value, 1, __ATOMIC_RELEASE);
  }
  return true;
}

enum { SDMA_NOP = 0, SDMA_COPY = 1, SDMA_FENCE = 5, SDMA_TRAP = 6, SDMA_POLL = 8, SDMA_ADD = 10, SDMA_TIME = 13, SDMA_FLUSH = 17 };

static uint64_t wide(const uint32_t *words) { return words[0] | (uint64_t)words[1] << 32; }

// Returns how many words the command had, or 0 if it must wait.
static uint32_t run_copy_command(const uint32_t *words) {
  switch (words[0] & 0xff) {
    case SDMA_NOP: return 1 + (words[0] >> 16 & 0x3fff);
    case SDMA_COPY: memmove((void *)wide(words + 5), (void *)wide(words + 3), (words[1] & 0x3fffffff) + 1); return 7;
    case SDMA_FENCE: *(uint32_t *)wide(words + 1) = words[3]; return 4;
    case SDMA_TRAP: return 2;
    case SDMA_POLL: {
      bool polls_memory = words[0] >> 31;
      return polls_memory && (*(volatile uint32_t *)wide(words + 1) & words[4]) != words[3] ? 0 : 6;
    }
    case SDMA_ADD: __atomic_add_fetch((uint64_t *)wide(words + 1), wide(words + 3), __ATOMIC_RELEASE); return 8;
    case SDMA_TIME: *(uint64_t *)wide(words + 1) = nanoseconds(); return 3;
    case SDMA_FLUSH: return 5;
  }
  fprintf(stderr, "vgpu: unknown SDMA command %x\n", words[0]);
  abort();
}

static bool take_copy_command(struct queue *queue) {
  uint32_t words = run_copy_command((uint32_t *)(queue->ring + *queue->read % queue->ring_size));
  *queue->read += words * sizeof(uint32_t);
  return words;
}

static void *drain(void *unused) {
  for (;;) {
    bool progressed = false;
    pthread_mutex_lock(&lock);
    for (struct queue *queue = queues; queue < queues + queue_count; queue++)
      if (queue->is_live && *queue->read < *queue->written)
        progressed |= queue->is_compute ? take_compute_packet(queue) : take_copy_command(queue);
    pthread_mutex_unlock(&lock);
    if (!progressed) usleep(500);
  }
  return NULL;
}

void create_queue(struct kfd_ioctl_create_queue_args *args) {
  pthread_mutex_lock(&lock);
  if (queue_count == MOST_QUEUES) fputs("vgpu: too many queues\n", stderr), abort();
  if (!queue_count) pthread_create(&(pthread_t){0}, NULL, drain, NULL);
  args->queue_id = queue_count;
  args->doorbell_offset = (uint64_t)args->gpu_id << 46 | queue_count % DOORBELLS * sizeof(uint64_t);
  queues[queue_count++] = (struct queue){
      .is_live = true,
      .is_compute = args->queue_type == KFD_IOC_QUEUE_TYPE_COMPUTE_AQL,
      .gpu = args->gpu_id,
      .ring = (char *)args->ring_base_address,
      .ring_size = args->ring_size,
      .written = (uint64_t *)args->write_pointer_address,
      .read = (uint64_t *)args->read_pointer_address,
      .save_area = (void *)args->ctx_save_restore_address,
  };
  pthread_mutex_unlock(&lock);
}

void destroy_queue(uint32_t id) {
  pthread_mutex_lock(&lock);
  queues[id].is_live = false;
  pthread_mutex_unlock(&lock);
}
