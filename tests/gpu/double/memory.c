/* Allocations, what the driver tells of them, and IPC. */
#include "double.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

typedef enum { FREED, DEVICE, POOLED, RESERVED, IMPORTED, MANAGED, PINNED } Kind;

/* A handle names the owner's memory file. */
typedef union {
    char bytes[64];
    struct {
        int pid, file;
        uint64_t inode, size;
        /* So that a handle of which half is lost does not work. */
        char padding[32];
        uint64_t id;
    };
} Handle;

typedef struct Allocation {
    struct Allocation *next;
    Kind kind;
    Context *context;
    /* What the program is given, and where the bytes are. They differ for device memory. */
    Address start;
    char *bytes;
    /* Of addresses that the program has reserved, `size` counts only those that are mapped. */
    size_t size, range, reserved;
    uint64_t id;
    bool is_synchronous;
    int references;
    Handle handle;
} Allocation;

enum { GRANULE = 2 << 20 };

static Allocation *allocations;

/* An overrun lands in the reserved page after an allocation, and is charged to it. */
static Allocation *near(Address address) {
    Allocation *it = allocations;
    while (it && address - it->start >= it->reserved) it = it->next;
    return it;
}

static Allocation *find(Address address) {
    Allocation *it = near(address);
    return it && it->kind != FREED && address - it->start < it->size ? it : NULL;
}

bool is_in_bounds(Address address, size_t bytes) {
    Allocation *it = near(address);
    return !it || (it->kind != FREED && address + bytes <= it->start + it->size);
}

static bool belongs_to_device(const Allocation *it) { return it->kind == POOLED || it->kind == RESERVED; }

bool needs_peer_copy(Context *context, Address address) {
    Allocation *it = find(address);
    return it && belongs_to_device(it) && it->context != context;
}

bool is_owned_by(Context *context, Address address) { return find(address) && find(address)->context == context; }

bool is_synchronous(Address address) { return find(address) && find(address)->is_synchronous; }

bool is_pageable(Address address) { return !near(address); }

void *reach(Address address, size_t bytes) {
    if (!is_in_bounds(address, bytes)) misuse("%zu bytes at %#lx are not allocated", bytes, address);
    Allocation *it = near(address);
    return it ? it->bytes + (address - it->start) : (void *)address;
}

void *reach_from_kernel(Context *context, Address address, size_t bytes) {
    static Allocation *recent[4];
    static unsigned oldest;
    Allocation *it = NULL;
    for (int i = 0; i < 4; i++)
        if (recent[i] && address - recent[i]->start < recent[i]->reserved) it = recent[i];
    if (!it) it = recent[oldest++ % 4] = near(address);
    if (!it || it->kind == FREED || it->kind == PINNED || address + bytes > it->start + it->size)
        misuse("a kernel touches %#lx, which is not device memory", address);
    if (it->context != context && it->kind != MANAGED)
        misuse("a kernel touches %#lx, which is another GPU's", address);
    if (address % bytes) misuse("a kernel's access of %zu bytes at %#lx is misaligned", bytes, address);
    return it->bytes + (address - it->start);
}

/* Takes the address that was last freed, if it has the room, as the driver likes to. */
static Allocation *place(Kind kind, Context *context, size_t size, int file) {
    static uint64_t last_id;
    size_t reserved = (size / 65536 + 2) * 65536;
    Allocation *it = allocations;
    while (it && !(it->kind == FREED && it->reserved == reserved)) it = it->next;
    if (!it) {
        it = calloc(1, sizeof *it);
        it->start = (Address)mmap(NULL, reserved, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        it->reserved = reserved, it->next = allocations, allocations = it;
    }
    int flags = file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
    void *at = kind >= MANAGED || (kind == DEVICE && getenv("DOUBLE_PEER_MEMORY")) ? (void *)it->start : NULL;
    it->bytes = mmap(at, size, PROT_READ | PROT_WRITE, flags | (at ? MAP_FIXED : 0), file, 0);
    if (it->bytes == MAP_FAILED) misuse("the host has no memory for %zu bytes", size);
    it->kind = kind, it->context = context, it->size = it->range = size, it->id = ++last_id;
    it->is_synchronous = false, it->references = 1;
    return it;
}

static void release(Allocation *it) {
    if (it->kind == DEVICE) close(it->handle.file);
    if ((Address)it->bytes != it->start) munmap(it->bytes, it->range);
    else mmap(it->bytes, it->size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    it->kind = FREED;
}

void free_memory_of(Context *context) {
    for (Allocation *it = allocations; it; it = it->next)
        if (it->kind != FREED && it->context == context) release(it);
}

static int allocate(Kind kind, Context *context, size_t size, Address *address) {
    if (!size) return INVALID_VALUE;
    if (size > 1 << 30) return OUT_OF_MEMORY;
    int file = kind == DEVICE ? memfd_create("device", MFD_CLOEXEC) : -1;
    struct stat facts = {0};
    if (kind == DEVICE && (ftruncate(file, size) || fstat(file, &facts))) return OUT_OF_MEMORY;
    Allocation *it = place(kind, context, size, file);
    it->handle = (Handle){.pid = getpid(), .file = file, .inode = facts.st_ino, .size = size, .id = it->id};
    *address = it->start;
    return SUCCESS;
}

int cuMemAlloc_v2(Address *address, size_t size) {
    ENTER_CONTEXT;
    return allocate(DEVICE, context, size, address);
}

int cuMemAllocAsync(Address *address, size_t size, void *stream) {
    ENTER_CONTEXT;
    (void)stream;
    return allocate(POOLED, context, size, address);
}

int cuMemAllocManaged(Address *address, size_t size, unsigned flags) {
    ENTER_CONTEXT;
    return flags == 1 ? allocate(MANAGED, context, size, address) : INVALID_VALUE;
}

int cuMemHostAlloc(Address *address, size_t size, unsigned flags) {
    ENTER_CONTEXT;
    return flags < 8 ? allocate(PINNED, context, size, address) : INVALID_VALUE;
}

int cuMemGetAllocationGranularity(size_t *bytes, const void *properties, int option) {
    ENTER;
    *bytes = GRANULE;
    return properties && !option ? SUCCESS : INVALID_VALUE;
}

/* They are on the current context's device, and can only be mapped from their start onwards. */
int cuMemAddressReserve(Address *address, size_t size, size_t alignment, Address wish, uint64_t flags) {
    ENTER_CONTEXT;
    if (size % GRANULE || alignment || wish || flags) return INVALID_VALUE;
    int code = allocate(RESERVED, context, size, address);
    if (!code) find(*address)->size = 0;
    return code;
}

int cuMemCreate(uint64_t *handle, size_t size, const void *properties, uint64_t flags) {
    ENTER;
    *handle = size;
    return size % GRANULE || !properties || flags ? INVALID_VALUE : SUCCESS;
}

int cuMemMap(Address address, size_t size, size_t offset, uint64_t handle, uint64_t flags) {
    ENTER;
    Allocation *it = near(address);
    if (!it || it->kind != RESERVED || size != handle || offset || flags) return INVALID_VALUE;
    if (address != it->start + it->size || it->size + size > it->range) return NOT_SUPPORTED;
    it->size += size;
    return SUCCESS;
}

int cuMemSetAccess(Address address, size_t size, const void *grants, size_t count) {
    ENTER;
    return grants && count && is_in_bounds(address, size) ? SUCCESS : INVALID_VALUE;
}

static int free_at(Address address, bool is_pinned) {
    Allocation *it = find(address);
    if (!it || it->start != address || it->kind == IMPORTED || (it->kind == PINNED) != is_pinned)
        misuse("%#lx is freed, but is no such allocation", address);
    finish_work_of(it->context);
    release(it);
    return SUCCESS;
}

int cuMemFree_v2(Address address) {
    ENTER_CONTEXT;
    return free_at(address, false);
}

int cuMemFreeAsync(Address address, void *stream) {
    (void)stream;
    return cuMemFree_v2(address);
}

int cuMemFreeHost(Address address) {
    ENTER_CONTEXT;
    return free_at(address, true);
}

/* Each process has the GPU to itself, but a neighbour's memory that it has mapped counts. */
int cuMemGetInfo_v2(size_t *spare, size_t *total) {
    ENTER_CONTEXT;
    *spare = *total = (size_t)1 << 40;
    for (Allocation *it = allocations; it; it = it->next)
        if (it->kind == DEVICE || it->kind == IMPORTED) *spare -= it->size;
    return SUCCESS;
}

int cuMemGetAddressRange_v2(Address *start, size_t *size, Address address) {
    ENTER_CONTEXT;
    Allocation *it = find(address);
    if (!it) return NOT_FOUND;
    *start = it->start, *size = it->size;
    return SUCCESS;
}

enum { CONTEXT = 1, MEMORY_TYPE, SYNC_MEMOPS = 6, BUFFER_ID, IS_MANAGED, ORDINAL, IPC_CAPABLE, START, SIZE, MAPPED };

/* Each answer has the width that the driver's has. */
int cuPointerGetAttributes(unsigned count, int *attributes, void **answers, Address address) {
    ENTER;
    const Allocation *it = find(address) ? find(address) : &(Allocation){0};
    for (unsigned i = 0; i < count; i++) {
        uint64_t *wide = answers[i];
        int *narrow = answers[i];
        switch (attributes[i]) {
        case CONTEXT: *wide = belongs_to_device(it) ? 0 : (uint64_t)it->context; break;
        case MEMORY_TYPE: *narrow = it->kind == FREED ? 0 : it->kind == PINNED ? 1 : 2; break;
        case SYNC_MEMOPS: *narrow = it->is_synchronous; break;
        case BUFFER_ID: *wide = it->id; break;
        case IS_MANAGED: *narrow = it->kind == MANAGED; break;
        case ORDINAL: *narrow = it->context ? it->context->device : -2; break;
        case IPC_CAPABLE: *narrow = it->kind == DEVICE; break;
        case START: *wide = it->start; break;
        case SIZE: *wide = it->range; break;
        case MAPPED: *(bool *)narrow = it->kind != FREED; break;
        default: return INVALID_VALUE;
        }
    }
    return SUCCESS;
}

int cuPointerSetAttribute(const unsigned *value, int attribute, Address address) {
    ENTER_CONTEXT;
    Allocation *it = find(address);
    if (!it || attribute != SYNC_MEMOPS) return INVALID_VALUE;
    if (belongs_to_device(it)) return NOT_SUPPORTED;
    it->is_synchronous = *value;
    return SUCCESS;
}

int cuMemGetHandleForAddressRange(int *file, Address start, size_t size, int type, uint64_t flags) {
    ENTER_CONTEXT;
    (void)file;
    size_t page = sysconf(_SC_PAGESIZE);
    return start % page || size % page || type != 1 || flags ? INVALID_VALUE : NOT_SUPPORTED;
}

int cuIpcGetMemHandle(Handle *handle, Address address) {
    ENTER_CONTEXT;
    Allocation *it = find(address);
    if (!it || it->kind != DEVICE || it->start != address) return INVALID_VALUE;
    if (it->context != context) return INVALID_CONTEXT;
    *handle = it->handle;
    return SUCCESS;
}

int cuIpcOpenMemHandle_v2(Address *address, Handle handle, unsigned flags) {
    ENTER_CONTEXT;
    if (flags != 1) return INVALID_VALUE;
    if (handle.pid == getpid()) return INVALID_CONTEXT;
    if (!handle.id) misuse("an IPC handle is garbled");
    for (Allocation *it = allocations; it; it = it->next)
        if (it->kind == IMPORTED && it->context == context && !memcmp(&it->handle, &handle, sizeof handle)) {
            it->references++, *address = it->start;
            return SUCCESS;
        }
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", handle.pid, handle.file);
    int file = open(path, O_RDWR | O_CLOEXEC);
    struct stat facts;
    if (file < 0 || fstat(file, &facts) || facts.st_ino != handle.inode)
        misuse("an IPC handle is opened after its memory was freed");
    Allocation *it = place(IMPORTED, context, handle.size, is_broken("ipc") ? -1 : file);
    close(file);
    it->handle = handle, *address = it->start;
    return SUCCESS;
}

int cuIpcCloseMemHandle(Address address) {
    ENTER_CONTEXT;
    Allocation *it = find(address);
    if (!it || it->kind != IMPORTED || it->start != address || it->context != context)
        misuse("%#lx is closed, but is no mapping of this context", address);
    finish_work_of(context);
    if (!--it->references) release(it);
    return SUCCESS;
}
