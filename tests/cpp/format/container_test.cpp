#include "format/container.h"

#include <gtest/gtest.h>
#include <unistd.h>
#include <zlib.h>

#include <cstdio>
#include <fstream>
#include <iterator>

namespace boxwright::format {
namespace {

TEST(FileContainer, StatesZlibsChecksumThoughATensorHasNoMemory) {
  const std::string path = ::testing::TempDir() + "boxwright-container-" + std::to_string(getpid());
  float value = 3;
  write_container(path, {{"note", "text"}}, {{"empty", DType::f32, {0}, nullptr}, {"one", DType::f32, {1}, &value}});
  std::ifstream file(path, std::ios::binary);
  std::string bytes(std::istreambuf_iterator<char>(file), {});
  const std::string stated = Container(path).metadata.at("checksum");
  std::remove(path.c_str());

  bytes.replace(bytes.find(stated), stated.size(), "00000000");
  EXPECT_EQ(std::stoul(stated, nullptr, 16), crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

}  // namespace
}  // namespace boxwright::format
