// Runs an exported torchvision detector on a binary PPM image, and prints what it finds.
//
//   cmake -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build && build/detect_cpp model.bxw photo.ppm
#include <boxwright/boxwright.hpp>
#include <fstream>
#include <iostream>
#include <vector>

namespace {

struct Photo {
  int64_t height = 0;
  int64_t width = 0;
  std::vector<float> pixels;  // Rows of red, green and blue, from 0 to 1.
};

Photo read_ppm(const char* path) {
  std::ifstream file(path, std::ios::binary);
  Photo photo;
  std::string magic;
  int brightest = 0;
  file >> magic >> photo.width >> photo.height >> brightest;
  file.ignore();
  for (char byte = 0; file.get(byte);) photo.pixels.push_back(static_cast<float>(static_cast<uint8_t>(byte)) / 255);
  if (magic != "P6" || brightest != 255 || photo.pixels.size() != static_cast<size_t>(3 * photo.height * photo.width)) {
    throw std::runtime_error(std::string(path) + " is not a binary PPM image");
  }
  return photo;
}

}  // namespace

int main(int count, char** arguments) {
  try {
    if (count != 3) throw std::runtime_error("usage: detect_cpp MODEL PHOTO");
    const boxwright::Model model(arguments[1]);
    const Photo photo = read_ppm(arguments[2]);

    // The model takes 3xHxW. Strides present the rows of pixels so, without a copy here.
    const boxwright::Tensor image(photo.pixels.data(), {3, photo.height, photo.width}, {1, 3 * photo.width, 3});
    const boxwright::Results results = model.run({image});

    const auto* boxes = results["boxes"].data<float>();
    const auto* scores = results["scores"].data<float>();
    const auto* labels = results["labels"].data<int64_t>();
    for (int64_t i = 0; i < results["scores"].shape()[0]; ++i) {
      std::cout << model.class_name(labels[i]).value_or(std::to_string(labels[i])) << ' ' << scores[i];
      for (int corner = 0; corner < 4; ++corner) std::cout << ' ' << boxes[4 * i + corner];
      std::cout << '\n';
    }
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
