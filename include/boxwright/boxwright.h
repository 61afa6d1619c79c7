/* Boxwright's C API: loads a .bxw file and runs it.
 *
 * A function that can fail returns an error, or NULL if it succeeded. None throws, aborts or prints.
 * Any number of threads may use one model at once. Strings are UTF-8, and live as long as what they came from.
 * The structs here never change: later releases add functions instead.
 */
#ifndef BOXWRIGHT_BOXWRIGHT_H
#define BOXWRIGHT_BOXWRIGHT_H

#include <stddef.h>
#include <stdint.h>

#define BOXWRIGHT_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-use-using): this is C. */

typedef struct boxwright_error boxwright_error;
typedef struct boxwright_model boxwright_model;
typedef struct boxwright_results boxwright_results;

typedef enum boxwright_error_kind {
  BOXWRIGHT_ERROR_INPUT = 1,      /* The arguments are wrong, for the function or for the model. */
  BOXWRIGHT_ERROR_SYSTEM = 2,     /* The system refused, for example to open the file. */
  BOXWRIGHT_ERROR_MODEL_FILE = 3, /* The file is truncated, altered, of a newer format, or not a model. */
  BOXWRIGHT_ERROR_MEMORY = 4,
  BOXWRIGHT_ERROR_INTERNAL = 5 /* A bug in Boxwright. */
} boxwright_error_kind;

typedef int32_t boxwright_dtype;
enum {
  BOXWRIGHT_BOOL = 0, /* One byte, which is 0 or 1. */
  BOXWRIGHT_UINT8 = 1,
  BOXWRIGHT_INT8 = 2,
  BOXWRIGHT_INT16 = 3,
  BOXWRIGHT_INT32 = 4,
  BOXWRIGHT_INT64 = 5,
  BOXWRIGHT_FLOAT16 = 6,
  BOXWRIGHT_BFLOAT16 = 7,
  BOXWRIGHT_FLOAT32 = 8,
  BOXWRIGHT_FLOAT64 = 9
};

/* Describes one input or output. A size that varies is negative, and two with the same number are always equal. */
typedef struct boxwright_port {
  const char* name;
  boxwright_dtype dtype;
  size_t rank;
  const int64_t* shape;
} boxwright_port;

/* An array in the CPU's memory. `strides` count elements, and may be NULL for a dense array in row-major order. */
typedef struct boxwright_tensor {
  const void* data;
  boxwright_dtype dtype;
  size_t rank;
  const int64_t* shape;
  const int64_t* strides;
} boxwright_tensor;

/* NOLINTEND(modernize-use-using) */

/* The library's release, such as "0.1.0". */
BOXWRIGHT_API const char* boxwright_version(void);

BOXWRIGHT_API boxwright_error_kind boxwright_error_get_kind(const boxwright_error* error);
BOXWRIGHT_API const char* boxwright_error_message(const boxwright_error* error);
/* Like the other functions that free, it takes NULL too. */
BOXWRIGHT_API void boxwright_error_free(boxwright_error* error);

/* Checks the file, and compiles it for this CPU. `threads` is as in boxwright_set_threads. The file is not needed
 * afterwards. On failure, `*model` is NULL. */
BOXWRIGHT_API boxwright_error* boxwright_load(const char* path, int threads, boxwright_model** model);
BOXWRIGHT_API void boxwright_model_free(boxwright_model* model);

/* How many threads each later run uses. Zero asks for the CPUs that the process may use. Results do not depend on it.
 */
BOXWRIGHT_API boxwright_error* boxwright_set_threads(boxwright_model* model, int threads);
BOXWRIGHT_API int boxwright_threads(const boxwright_model* model);

/* A detector's inputs and outputs are those of one image. An index out of range gives NULL. */
BOXWRIGHT_API size_t boxwright_input_count(const boxwright_model* model);
BOXWRIGHT_API const boxwright_port* boxwright_input(const boxwright_model* model, size_t index);
BOXWRIGHT_API size_t boxwright_output_count(const boxwright_model* model);
BOXWRIGHT_API const boxwright_port* boxwright_output(const boxwright_model* model, size_t index);

/* NULL if the file has no name for that label. */
BOXWRIGHT_API const char* boxwright_class_name(const boxwright_model* model, int64_t label);
/* What the file says of the pixels that the model expects, such as "channel_order". NULL if it says nothing. */
BOXWRIGHT_API const char* boxwright_property(const boxwright_model* model, const char* name);

/* Takes a tensor for each input, in order, and only reads them. On failure, `*results` is NULL and the model still
 * works. */
BOXWRIGHT_API boxwright_error* boxwright_run(const boxwright_model* model, const boxwright_tensor* inputs,
                                             size_t input_count, boxwright_results** results);

/* The output at `index`, dense, or NULL if there is none. Results may outlive their model. */
BOXWRIGHT_API const boxwright_tensor* boxwright_result(const boxwright_results* results, size_t index);
BOXWRIGHT_API void boxwright_results_free(boxwright_results* results);

#ifdef __cplusplus
}
#endif

#endif
