/* A test double of libfabric, with one provider that has EFA's rules for registration or Slingshot's.
 *
 * It is stricter than they are: a breach ends the process with a message. Receives complete out of
 * order, and every fifth operation finds no room. Frames travel over Unix sockets, and reads and
 * writes by process_vm_readv and process_vm_writev. It is compiled against libfabric's own headers.
 *
 *   DOUBLE_PROVIDER=efa      local buffers are registered, and peers use virtual addresses
 *   DOUBLE_PROVIDER=cxi      a registration is bound and enabled, peers use offsets, and the domain needs a key
 *   DOUBLE_FAULT=silent      frames vanish
 *   DOUBLE_FAULT=reads       remote reads fail
 *   DOUBLE_FAULT=receive     the first long frame is lost, and its receive fails
 *   DOUBLE_FAULT=no_rma      the provider has only messages
 *   double_registrations()   counts the registrations so far
 */
#define _GNU_SOURCE
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"
#define DEMAND(condition, breach) \
    do { if (!(condition)) fputs("libfabric double: " breach "\n", stderr), abort(); } while (0)

enum { MOST = 4096, LIVE = 0x5afe, SERVICE = 6, NETWORK = 234 };

typedef struct {
    struct fid_mr mr;
    /* LIVE from when it may be used until it is closed. */
    int state;
    bool is_bound;
    uint64_t start, len, access;
} Region;

typedef struct { struct iovec room; void *context; Region *region; } Receive;

static struct { pid_t pid; int socket; } peers[MOST];
static Receive receives[MOST];
static struct fi_cq_msg_entry done[MOST];
static void *failed[MOST];
static int own, peer_count, receive_count, done_count, failed_count, bound_count;
static long registrations;

static bool is(const char *variable, const char *value) { return getenv(variable) && !strcmp(getenv(variable), value); }
static bool is_cxi(void) { return is("DOUBLE_PROVIDER", "cxi"); }
static bool has_no_room(void) { static int calls; return ++calls % 5 == 0; }
long double_registrations(void) { return registrations; }

/* As Omni-Path's library does. */
__attribute__((constructor)) static void take_signals(void) { signal(SIGUSR2, SIG_IGN); }

static struct sockaddr_un socket_of(pid_t pid) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "libfabric-double-%d", pid);
    return address;
}

static bool allows(const Region *it, uint64_t address, size_t len, uint64_t access) {
    return it->state == LIVE && address >= it->start && address + len <= it->start + it->len && (it->access & access);
}

static Region *check_local(const struct iovec *memory, void **descriptor, uint64_t access) {
    Region *it = descriptor ? *descriptor : NULL;
    DEMAND(it || is_cxi(), "a local buffer has no descriptor");
    DEMAND(!it || allows(it, (uint64_t)memory->iov_base, memory->iov_len, access), "a descriptor does not cover its buffer");
    return it;
}

static void complete(void *context, size_t len) {
    DEMAND(done_count < MOST, "the completion queue overflows");
    /* The provider may use the whole of an fi_context2. */
    memset(context, 0xff, sizeof(struct fi_context2));
    done[done_count++] = (struct fi_cq_msg_entry){context, 0, len};
}

static ssize_t receive(struct fid_ep *ep, const struct fi_msg *message, uint64_t flags) {
    if (has_no_room()) return -FI_EAGAIN;
    Region *region = check_local(message->msg_iov, message->desc, FI_RECV);
    receives[receive_count++] = (Receive){*message->msg_iov, message->context, region};
    return 0;
}

static ssize_t send_frame(struct fid_ep *ep, const struct fi_msg *message, uint64_t flags) {
    check_local(message->msg_iov, message->desc, FI_SEND);
    if (has_no_room()) return -FI_EAGAIN;
    const struct iovec *frame = message->msg_iov;
    if (is("DOUBLE_FAULT", "silent") || send(peers[message->addr].socket, frame->iov_base, frame->iov_len, MSG_DONTWAIT) >= 0)
        complete(message->context, 0);
    else if (errno == EAGAIN) return -FI_EAGAIN;
    else failed[failed_count++] = message->context;
    return 0;
}

/* A key is the address of the peer's Region. */
static ssize_t reach(const struct fi_msg_rma *message, bool writes) {
    check_local(message->msg_iov, message->desc, writes ? FI_WRITE : FI_READ);
    if (has_no_room()) return -FI_EAGAIN;
    Region it;
    pid_t pid = peers[message->addr].pid;
    const struct fi_rma_iov *place = message->rma_iov;
    if (is("DOUBLE_FAULT", "reads") ||
        process_vm_readv(pid, &(struct iovec){&it, sizeof it}, 1, &(struct iovec){(void *)place->key, sizeof it}, 1, 0) < 0) {
        failed[failed_count++] = message->context;
        return 0;
    }
    struct iovec there = {(void *)(place->addr + (is_cxi() ? it.start : 0)), place->len};
    DEMAND(allows(&it, (uint64_t)there.iov_base, there.iov_len, writes ? FI_REMOTE_WRITE : FI_REMOTE_READ),
           "a key does not cover what is reached by it");
    ssize_t copied = (writes ? process_vm_writev : process_vm_readv)(pid, message->msg_iov, 1, &there, 1, 0);
    if (copied == (ssize_t)there.iov_len) complete(message->context, 0);
    else failed[failed_count++] = message->context;
    return 0;
}

static ssize_t read_remote(struct fid_ep *ep, const struct fi_msg_rma *message, uint64_t flags) { return reach(message, false); }

static ssize_t write_remote(struct fid_ep *ep, const struct fi_msg_rma *message, uint64_t flags) {
    DEMAND(flags & FI_DELIVERY_COMPLETE, "a write may complete before its data is in place");
    return reach(message, true);
}

/* The newest come first. */
static ssize_t read_queue(struct fid_cq *cq, void *entries, size_t most) {
    for (ssize_t len; receive_count; receive_count--) {
        Receive *it = &receives[receive_count - 1];
        if ((len = recv(own, it->room.iov_base, it->room.iov_len, MSG_DONTWAIT)) < 0) break;
        static bool has_lost_one;
        if (is("DOUBLE_FAULT", "receive") && len > 1000 && !has_lost_one) has_lost_one = true, failed[failed_count++] = it->context;
        else complete(it->context, len);
    }
    if (failed_count) return -FI_EAVAIL;
    size_t count = 0;
    while (count < most && done_count) ((struct fi_cq_msg_entry *)entries)[count++] = done[--done_count];
    return count ? (ssize_t)count : -FI_EAGAIN;
}

static ssize_t read_failure(struct fid_cq *cq, struct fi_cq_err_entry *entry, uint64_t flags) {
    *entry = (struct fi_cq_err_entry){.op_context = failed[--failed_count], .err = FI_EIO, .prov_errno = 13};
    return 1;
}

static const char *explain(struct fid_cq *cq, int code, const void *data, char *room, size_t len) { return "remote not ready"; }

static int close_object(struct fid *fid) {
    DEMAND(fid->fclass != FI_CLASS_EP || !bound_count, "an endpoint is closed before its registrations");
    if (fid->fclass == FI_CLASS_EP) receive_count = 0, close(own);
    if (fid->fclass != FI_CLASS_MR) return 0;
    Region *it = (Region *)fid;
    for (int i = 0; i < receive_count; i++) DEMAND(receives[i].region != it, "a registration is closed under a posted receive");
    it->state = 0, bound_count -= it->is_bound;
    return 0;
}

static int bind_object(struct fid *fid, struct fid *to, uint64_t flags) {
    if (fid->fclass != FI_CLASS_MR) return 0;
    DEMAND(is_cxi() && to->fclass == FI_CLASS_EP, "a registration is bound where it must not be");
    ((Region *)fid)->is_bound = true, bound_count++;
    return 0;
}

static int control(struct fid *fid, int command, void *argument) {
    if (command == FI_GETWAIT) *(int *)argument = own;
    if (command != FI_ENABLE || fid->fclass != FI_CLASS_MR) return 0;
    Region *it = (Region *)fid;
    DEMAND(it->is_bound, "a registration is enabled before it is bound");
    it->state = LIVE, it->mr.key = (uint64_t)it;
    return 0;
}

static struct fi_ops common = {sizeof common, .close = close_object, .bind = bind_object, .control = control};

static int register_memory(struct fid *domain, const struct fi_mr_attr *attr, uint64_t flags, struct fid_mr **mr) {
    DEMAND(attr->iov_count == 1 && !attr->offset && !flags && attr->iface <= FI_HMEM_CUDA, "a registration is malformed");
    Region *it = malloc(sizeof *it);
    *it = (Region){{{FI_CLASS_MR, NULL, &common}, it, is_cxi() ? FI_KEY_NOTAVAIL : (uint64_t)it}, is_cxi() ? 0 : LIVE,
                   false, (uint64_t)attr->mr_iov->iov_base, attr->mr_iov->iov_len, attr->access};
    registrations++, *mr = &it->mr;
    return 0;
}

static int get_name(fid_t ep, void *name, size_t *len) {
    *(pid_t *)name = getpid(), *len = sizeof(pid_t);
    return 0;
}

static int set_option(fid_t ep, int level, int name, const void *value, size_t len) { return -FI_ENOPROTOOPT; }

static int insert(struct fid_av *av, const void *name, size_t count, fi_addr_t *number, uint64_t flags, void *context) {
    struct sockaddr_un address = socket_of(peers[peer_count].pid = *(const pid_t *)name);
    peers[peer_count].socket = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (connect(peers[peer_count].socket, (struct sockaddr *)&address, sizeof address)) return 0;
    *number = peer_count++;
    return 1;
}

static int open_av(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **av, void *context) {
    static struct fi_ops_av ops = {sizeof ops, .insert = insert};
    static struct fid_av it = {{FI_CLASS_AV, NULL, &common}, &ops};
    *av = &it;
    return 0;
}

/* Only Slingshot's has a descriptor. */
static int open_cq(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **cq, void *context) {
    static struct fi_ops_cq ops = {sizeof ops, .read = read_queue, .readerr = read_failure, .strerror = explain};
    static struct fid_cq it = {{FI_CLASS_CQ, NULL, &common}, &ops};
    if (attr->format != FI_CQ_FORMAT_MSG || (attr->wait_obj == FI_WAIT_FD && !is_cxi())) return -FI_ENOSYS;
    *cq = &it;
    return 0;
}

static int open_ep(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep, void *context) {
    static struct fi_ops_ep ops = {sizeof ops, .setopt = set_option};
    static struct fi_ops_cm cm = {sizeof cm, .getname = get_name};
    static struct fi_ops_msg msg = {sizeof msg, .recvmsg = receive, .sendmsg = send_frame};
    static struct fi_ops_rma rma = {sizeof rma, .readmsg = read_remote, .writemsg = write_remote};
    static struct fid_ep it = {{FI_CLASS_EP, NULL, &common}, .ops = &ops, .cm = &cm, .msg = &msg, .rma = &rma};
    struct sockaddr_un address = socket_of(getpid());
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    own = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), *ep = &it;
    return bind(own, (struct sockaddr *)&address, sizeof address) ? -errno : 0;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain, void *context) {
    static struct fi_ops_domain ops = {sizeof ops, .av_open = open_av, .cq_open = open_cq, .endpoint = open_ep};
    static struct fi_ops_mr mr = {sizeof mr, .regattr = register_memory};
    static struct fid_domain it = {{FI_CLASS_DOMAIN, NULL, &common}, &ops, &mr};
    const struct { uint32_t service; uint16_t network; } *key = (void *)info->domain_attr->auth_key;
    if (is_cxi() && (info->domain_attr->auth_key_size != sizeof *key || key->service != SERVICE || key->network != NETWORK))
        return -FI_ENOSYS;
    *domain = &it;
    return 0;
}

static int try_to_wait(struct fid_fabric *fabric, struct fid **fids, int count) { return done_count || failed_count ? -FI_EAGAIN : 0; }

int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context) {
    static struct fi_ops_fabric ops = {sizeof ops, .domain = open_domain, .trywait = try_to_wait};
    static struct fid_fabric it = {{FI_CLASS_FABRIC, NULL, &common}, &ops, 0};
    *fabric = &it;
    return 0;
}

uint32_t fi_version(void) { return FI_VERSION(1, 22); }
const char *fi_strerror(int code) { return strerror(code); }
void fi_freeinfo(struct fi_info *info) {}

struct fi_info *fi_dupinfo(const struct fi_info *info) {
    struct fi_info *copy = calloc(1, sizeof *copy);
    if (info) *copy = *info;
#define COPY(part) \
    copy->part = calloc(1, sizeof *copy->part); \
    if (info) *copy->part = *info->part
    COPY(rx_attr);
    COPY(ep_attr);
    COPY(domain_attr);
    COPY(fabric_attr);
    return copy;
}

int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags, const struct fi_info *hints,
               struct fi_info **result) {
    char *name = is_cxi() ? "cxi" : "efa", *wanted = hints->fabric_attr->prov_name;
    int modes = FI_MR_ALLOCATED | FI_MR_PROV_KEY | (is_cxi() ? FI_MR_ENDPOINT : FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_HMEM);
    if ((wanted && strcmp(wanted, name)) || hints->ep_attr->type != FI_EP_RDM || !(hints->mode & FI_CONTEXT2) ||
        (hints->domain_attr->mr_mode & modes) != modes || (is("DOUBLE_FAULT", "no_rma") && hints->caps & FI_RMA))
        return -FI_ENODATA;
    struct fi_info *info = *result = fi_dupinfo(hints);
    info->fabric_attr->prov_name = info->fabric_attr->name = name;
    info->domain_attr->name = is_cxi() ? "cxi1" : "efa_0-rdm";
    info->domain_attr->mr_mode = modes, info->domain_attr->mr_key_size = 8;
    info->ep_attr->max_msg_size = 1 << 30, info->rx_attr->size = 1024;
    return 0;
}
