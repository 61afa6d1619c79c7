/* Prints a model's inputs and outputs, and runs a detector on a grey image.
 *
 *   cc describe.c $(pkg-config --cflags --libs boxwright) -o describe && ./describe model.bxw
 */
#include <boxwright/boxwright.h>
#include <stdio.h>

enum { HEIGHT = 120, WIDTH = 160 };

static int failed(boxwright_error* error) {
  if (!error) return 0;
  fprintf(stderr, "%s\n", boxwright_error_message(error));
  boxwright_error_free(error);
  return 1;
}

static void print_shape(const char* role, const char* name, size_t rank, const int64_t* shape) {
  printf("%s %s:", role, name);
  for (size_t axis = 0; axis < rank; ++axis) {
    if (shape[axis] < 0) {
      printf(" ?");
    } else {
      printf(" %lld", (long long)shape[axis]);
    }
  }
  printf("\n");
}

int main(int count, char** arguments) {
  boxwright_model* model = NULL;
  if (count != 2) fprintf(stderr, "usage: describe MODEL\n");
  if (count != 2 || failed(boxwright_load(arguments[1], 0, &model))) return 1;
  for (size_t i = 0; i < boxwright_input_count(model); ++i) {
    const boxwright_port* port = boxwright_input(model, i);
    print_shape("input", port->name, port->rank, port->shape);
  }

  /* With strides of zero, one number is every pixel. */
  const float grey = 0.5f;
  const int64_t shape[] = {3, HEIGHT, WIDTH};
  const int64_t strides[] = {0, 0, 0};
  const boxwright_tensor image = {&grey, BOXWRIGHT_FLOAT32, 3, shape, strides};
  boxwright_results* results = NULL;
  const int status = failed(boxwright_run(model, &image, 1, &results));
  for (size_t i = 0; results && i < boxwright_output_count(model); ++i) {
    const boxwright_tensor* result = boxwright_result(results, i);
    print_shape("output", boxwright_output(model, i)->name, result->rank, result->shape);
  }
  boxwright_results_free(results);
  boxwright_model_free(model);
  return status;
}
