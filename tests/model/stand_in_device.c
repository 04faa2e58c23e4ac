// A device for ggml that is really the CPU: it plays a GPU, or an accelerator such as BLAS.
//
// It shares the host's memory, takes F32 products and attention, and leaves the rest to ggml's CPU
// backend. Its results depend on a row alone, until it is given a flaw of the kind that real
// kernels have.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ggml-backend.h"

// A flaw changes the rounding of some operations. Zero is none.
typedef struct {
    int products_of_rows;     // Products of this many rows.
    int attention_from_cells; // Attention over a cache of at least this many cells.
    int sums_in_cell_order;   // Attention, wherever a row sees at least this many cells.
} Flaws;

Flaws flaws;
int operations; // How many it has computed.
bool is_busy;   // From when it is given work until it is waited for, as a GPU is.

// ggml installs no header for backends. These are its tables, with our few entries named.
struct ggml_backend_reg {
    int api_version;
    void *name, *device_count, *device, *proc_address, *context;
};
struct ggml_backend_device {
    void *name, *description, *memory, *type, *props, *open, *buffer_type, *host_buffers[2];
    void *supports_op, *supports_buffer_type, *offload_and_events[4], *reg, *context;
};
struct ggml_backend {
    void *guid, *name, *free, *transfers[5], *synchronize, *plans[4], *compute;
    void *events_and_optimize[3], *device, *context;
};

static struct ggml_backend_reg reg;
static struct ggml_backend_device device;
static enum ggml_backend_dev_type device_type;

static void *at(const struct ggml_tensor *tensor, int64_t row, int64_t plane) {
    return (char *)tensor->data + row * tensor->nb[1] + plane * tensor->nb[2];
}

static void multiply(struct ggml_tensor *node) {
    const struct ggml_tensor *weights = node->src[0], *input = node->src[1];
    const bool backwards = node->ne[1] == flaws.products_of_rows;
    const int64_t width = input->ne[0];
    for (int64_t row = 0; row < node->ne[1]; row++)
        for (int64_t output = 0; output < node->ne[0]; output++) {
            const float *x = at(input, row, 0), *w = at(weights, output, 0);
            float sum = 0;
            for (int64_t step = 0; step < width; step++) {
                const int64_t i = backwards ? width - 1 - step : step;
                sum += x[i] * w[i];
            }
            ((float *)at(node, row, 0))[output] = sum;
        }
}

// Doubles add multiples of the grid exactly, and so in any order.
static void attend_one(struct ggml_tensor *node, int64_t row, int64_t head) {
    const struct ggml_tensor *keys = node->src[1], *values = node->src[2];
    const int64_t size = keys->ne[0], cells = keys->ne[1];
    const int64_t kv_head = head * keys->ne[2] / node->src[0]->ne[2];
    const float *query = at(node->src[0], row, head);
    const ggml_fp16_t *mask = at(node->src[3], row, 0);
    const bool is_coarse = flaws.attention_from_cells && cells >= flaws.attention_from_cells;
    const double grid = is_coarse ? 0x1p-20 : 0x1p-30;
    float scale, key[size], value[size + 1];
    double sums[size + 1]; // The last is the softmax's total.
    memcpy(&scale, node->op_params, sizeof scale);
    memset(sums, 0, sizeof sums);
    value[size] = 1;
    int seen = 0;
    for (int64_t cell = 0; cell < cells; cell++) {
        if (mask[cell]) continue;
        ggml_fp16_to_fp32_row(at(keys, cell, kv_head), key, size);
        ggml_fp16_to_fp32_row(at(values, cell, kv_head), value, size);
        float score = 0;
        for (int64_t i = 0; i < size; i++) score += query[i] * key[i];
        const double weight = exp(score * scale) / grid;
        for (int64_t i = 0; i <= size; i++) sums[i] += (int64_t)(weight * value[i]);
        if (flaws.sums_in_cell_order && ++seen >= flaws.sums_in_cell_order)
            for (int64_t i = 0; i <= size; i++) sums[i] = (float)sums[i];
    }
    for (int64_t i = 0; i < size; i++) ((float *)at(node, head, row))[i] = sums[i] / sums[size];
}

static void attend(struct ggml_tensor *node) {
    for (int64_t row = 0; row < node->ne[2]; row++)
        for (int64_t head = 0; head < node->ne[1]; head++) attend_one(node, row, head);
}

static bool supports_op(void *, const struct ggml_tensor *node) {
    return node->op == GGML_OP_FLASH_ATTN_EXT ||
           (node->op == GGML_OP_MUL_MAT && node->src[0]->type == GGML_TYPE_F32);
}

static enum ggml_status compute(void *, struct ggml_cgraph *graph) {
    for (int number = 0; number < ggml_graph_n_nodes(graph); number++) {
        struct ggml_tensor *node = ggml_graph_node(graph, number);
        if (!supports_op(NULL, node)) continue; // A view.
        (node->op == GGML_OP_MUL_MAT ? multiply : attend)(node);
        operations++;
    }
    is_busy = true;
    return GGML_STATUS_SUCCESS;
}

static void synchronize(void *) { is_busy = false; }

static const char *name(void *) { return "Stand-in"; }
static size_t device_count(void *) { return 1; }
static void *only_device(void *, size_t) { return &device; }
static enum ggml_backend_dev_type type(void *) { return device_type; }
static void memory(void *, size_t *free, size_t *total) { *free = *total = 1 << 30; }
static void *buffer_type(void *) { return ggml_backend_cpu_buffer_type(); }
static bool is_host(void *, ggml_backend_buffer_type_t t) { return ggml_backend_buft_is_host(t); }

static void props(void *, struct ggml_backend_dev_props *props) {
    *props = (struct ggml_backend_dev_props){
        .name = name(NULL), .description = name(NULL), .type = device_type, .caps.mmap_support = 1};
}

static void *open_backend(void *, const char *) {
    static ggml_guid guid;
    struct ggml_backend *backend = malloc(sizeof *backend);
    *backend = (struct ggml_backend){
        guid, name, free, .synchronize = synchronize, .compute = compute, .device = &device};
    return backend;
}

// So that the tests see the same devices on a build for a real GPU.
static void unplug_real_gpus(void) {
    ggml_backend_dev_t gpu;
    while ((gpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_GPU)) ||
           (gpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_IGPU)))
        ggml_backend_unload(ggml_backend_dev_backend_reg(gpu));
}

void plug_in(bool is_gpu) {
    unplug_real_gpus();
    device_type = is_gpu ? GGML_BACKEND_DEVICE_TYPE_GPU : GGML_BACKEND_DEVICE_TYPE_ACCEL;
    reg = (struct ggml_backend_reg){2, name, device_count, only_device};
    device = (struct ggml_backend_device){name,        name,         memory,      type,
                                          props,       open_backend, buffer_type, {0},
                                          supports_op, is_host,      .reg = &reg};
    ggml_backend_register(&reg);
}

void unplug(void) { ggml_backend_unload(&reg); }
