#include "shim/husk/disk/uploads.h"

#include <filesystem>

#include "lib/base/file.h"
#include "test/unit/results.h"

namespace ramet::husk {
namespace {

class StoredUploads : public testing::Test {
 protected:
  Result<> Put(const std::string& ns, const std::string& id, const std::string& data,
               uint64_t offset = 0, bool last = true) {
    WriteUploadRequest request;
    request.mutable_ref()->set_ns(ns);
    request.mutable_ref()->set_id(id);
    request.set_attempt("first");
    request.set_offset(offset);
    request.set_data(data);
    request.set_last(last);
    return uploads_.Write(request);
  }

  std::string Get(const std::string& ns, const std::string& id) {
    ReadUploadRequest request;
    request.mutable_ref()->set_ns(ns);
    request.mutable_ref()->set_id(id);
    const Result<std::string> data = uploads_.Read(request);
    return data ? *data : "(absent)";
  }

  void Age(const char* path, int hours) {
    std::filesystem::last_write_time(
        root_.path() + path,
        std::filesystem::file_time_type::clock::now() - std::chrono::hours(hours));
  }

  TemporaryDirectory root_ = Must(TemporaryDirectory::Create());
  Uploads uploads_{root_.path(), 0, {.upload_bytes = 6, .namespace_bytes = 10}};
};

TEST_F(StoredUploads, AppearWholeAndOnlyInTheirNamespace) {
  Must(Put("a", "x", "abc", 0, false));
  EXPECT_EQ(Get("a", "x"), "(absent)");
  Must(Put("a", "x", "d", 3));
  Must(Put("a", "x", "else"));
  EXPECT_EQ(Get("a", "x"), "abcd");
  EXPECT_EQ(Get("b", "x"), "(absent)");
  EXPECT_THAT(ErrorOf(Put("a", "y", "d", 3)), testing::HasSubstr("earlier parts are gone"));
}

TEST_F(StoredUploads, KeepToTheirLimits) {
  EXPECT_THAT(ErrorOf(Put("a", "x", "1234567")), testing::HasSubstr("at most"));
  Must(Put("a", "x", "1234"));
  Must(Put("a", "y", "1234"));
  EXPECT_EQ(Put("a", "z", "1234").error().code, ENOSPC);
  Must(Put("b", "z", "1234"));
  Age("/a/x", 1);
  Age("/a/y", 2);
  Must(Put("a", "z", "1234"));
  EXPECT_EQ(Get("a", "x") + Get("a", "y"), "1234(absent)");
  Age("/a/x", 25);
  uploads_.Expire();
  EXPECT_EQ(Get("a", "x") + Get("a", "z"), "(absent)1234");
}

}  // namespace
}  // namespace ramet::husk
