#include "shim/store/image.h"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <map>
#include <mutex>
#include <thread>

#include "lib/base/file.h"
#include "shim/store/image_format.h"
#include "shim/store/image_tree.h"
#include "test/unit/results.h"

namespace ramet::store {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

std::string Output(std::vector<std::string> argv) {
  return Must(RunProgram({.argv = std::move(argv)}, After(std::chrono::seconds(60))));
}

// Serves whatever a test gives it, which a real registry would check first.
class Registry {
 public:
  Registry() : listener_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    EXPECT_EQ(bind(listener_.get(), reinterpret_cast<sockaddr*>(&address), size), 0);
    EXPECT_EQ(listen(listener_.get(), 16), 0);
    getsockname(listener_.get(), reinterpret_cast<sockaddr*>(&address), &size);
    host_ = Cat("127.0.0.1:", ntohs(address.sin_port));
    thread_ = std::jthread([this] {
      while (const Fd client{accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)}) {
        const std::string response = Respond(client.get());
        send(client.get(), response.data(), response.size(), MSG_NOSIGNAL);
      }
    });
  }
  ~Registry() { shutdown(listener_.get(), SHUT_RDWR); }

  const std::string& host() const { return host_; }

  // Serves `body` by its digest and as `name`. Returns the fields of its descriptor.
  std::string Put(const std::string& type, const std::string& body, const std::string& name = "") {
    const std::scoped_lock lock(mutex_);
    objects_[name] = objects_[DigestOf(body)] = {type, body};
    return Cat(R"("mediaType":")", type, R"(","size":)", body.size(), R"(,"digest":")",
               DigestOf(body), '"');
  }

  void RequireHeader(const std::string& header) {
    const std::scoped_lock lock(mutex_);
    required_ = header;
  }

 private:
  std::string Respond(int client) {
    std::array<char, 8192> buffer{};
    const std::string request(buffer.data(), std::max(0L, read(client, buffer.data(), 8192)));
    const std::string path = request.substr(0, request.find(" HTTP/"));
    const std::scoped_lock lock(mutex_);
    const auto found = objects_.find(path.substr(path.rfind('/') + 1));
    const std::string end = "\r\nConnection: close\r\n\r\n";
    if (request.find(required_) == std::string::npos) {
      return "HTTP/1.1 401 No\r\nWWW-Authenticate: Basic realm=\"test\"" + end;
    }
    if (found == objects_.end()) return "HTTP/1.1 404 No" + end;
    const auto& [type, body] = found->second;
    return Cat("HTTP/1.1 200 OK\r\nContent-Type: ", type, "\r\nContent-Length: ", body.size(), end,
               body);
  }

  Fd listener_;
  std::string host_;
  std::mutex mutex_;
  std::map<std::string, std::pair<std::string, std::string>> objects_{{"", {}}};
  std::string required_;
  std::jthread thread_;
};

struct Format {
  std::string index, manifest, config, layer, compressor;
};

const Format kOci{"application/vnd.oci.image.index.v1+json",
                  "application/vnd.oci.image.manifest.v1+json",
                  "application/vnd.oci.image.config.v1+json",
                  "application/vnd.oci.image.layer.v1.tar+gzip", "gzip"};
const Format kZstd{kOci.index, kOci.manifest, kOci.config,
                   "application/vnd.oci.image.layer.v1.tar+zstd", "zstd"};
const Format kDocker{"application/vnd.docker.distribution.manifest.list.v2+json",
                     "application/vnd.docker.distribution.manifest.v2+json",
                     "application/vnd.docker.container.image.v1+json",
                     "application/vnd.docker.image.rootfs.diff.tar.gzip", "gzip"};

class ImageTest : public testing::Test {
 protected:
  std::string Path(const std::string& name) const { return Cat(files_.path(), '/', name); }

  void Write(const std::string& name, const std::string& contents = "") const {
    Must(MakeDirectories(std::filesystem::path(Path(name)).parent_path()));
    Must(WriteFile(Path(name), contents, 0644));
  }

  // An image with a layer for each directory. Returns the fields of its descriptor.
  std::string Push(const Format& format, const std::vector<std::string>& layers,
                   const std::string& architecture = "amd64") {
    std::string descriptors;
    std::string ids;
    for (const std::string& layer : layers) {
      const std::string tar = Path(layer + ".tar");
      Output({"tar", "--xattrs", "--numeric-owner", "-C", Path(layer), "-cf", tar, "."});
      const char* comma = ids.empty() ? "" : ",";
      descriptors +=
          Cat(comma, '{', registry_.Put(format.layer, Output({format.compressor, "-c", tar})), '}');
      ids += Cat(comma, '"', DigestOf(Must(ReadFile(tar))), '"');
    }
    const std::string config =
        Cat(R"({"os":"linux","architecture":")", architecture,
            R"(","config":{"User":"app","WorkingDir":"/srv","Env":["A=b=c"],)",
            R"("Entrypoint":["run"],"Cmd":["-x","y z"]},"rootfs":{"type":"layers","diff_ids":[)",
            ids, "]}}");
    return registry_.Put(
        format.manifest,
        Cat(R"({"schemaVersion":2,"mediaType":")", format.manifest, R"(","config":{)",
            registry_.Put(format.config, config), R"(},"layers":[)", descriptors, "]}"),
        "latest");
  }

  Result<Image> Pull(const std::string& suffix = "", const std::string& auth = "") const {
    const std::string reference = reference_ + suffix;
    return FetchImage(options_, reference, TRY(ResolveImage(options_, reference, auth)), auth);
  }

  static std::string PathOf(const Fd& fd) { return Cat("/proc/", getpid(), "/fd/", fd.get()); }
  static std::string Ask(const Fd& disk, const std::string& request) {
    return Output({"debugfs", "-R", request, PathOf(disk)});
  }

  void TearDown() override { EXPECT_TRUE(std::filesystem::is_empty(scratch_.path())); }

  TemporaryDirectory files_ = Must(TemporaryDirectory::Create());
  TemporaryDirectory scratch_ = Must(TemporaryDirectory::Create());
  Registry registry_;
  std::string reference_ = registry_.host() + "/team/app";
  ImageOptions options_{.scratch_directory = scratch_.path(),
                        .insecure_registries = {registry_.host()}};
};

TEST_F(ImageTest, LayersMergeInEveryFormatThroughAnIndex) {
  Write("lower/gone");
  Write("lower/opaque/old");
  Write("lower/one", "shared");
  ASSERT_EQ(link(Path("lower/one").c_str(), Path("lower/two").c_str()), 0);
  Write("upper/.wh.gone");
  Write("upper/opaque/.wh..wh..opq");
  Write("upper/opaque/new");
  Write("upper/owned");
  ASSERT_EQ(chown(Path("upper/owned").c_str(), 100000, 999), 0);
  ASSERT_EQ(chmod(Path("upper/owned").c_str(), 04750), 0);
  ASSERT_EQ(setxattr(Path("upper/owned").c_str(), "user.note", "kept", 4, 0), 0);

  for (const Format& format : {kOci, kDocker, kZstd}) {
    SCOPED_TRACE(format.layer);
    const std::string arm = Push(format, {"lower"}, "arm64");
    const std::string amd = Push(format, {"lower", "upper"});
    registry_.Put(format.index,
                  Cat(R"({"schemaVersion":2,"mediaType":")", format.index, R"(","manifests":[{)",
                      arm, R"(,"platform":{"os":"linux","architecture":"arm64"}},{)", amd,
                      R"(,"platform":{"os":"linux","architecture":"amd64"}}]})"),
                  "v1");
    const Image image = Must(Pull(":v1"));
    EXPECT_THAT(amd, HasSubstr(image.digest));
    EXPECT_EQ(image.user, "app");
    EXPECT_EQ(image.working_directory, "/srv");
    EXPECT_THAT(image.env, ElementsAre("A=b=c"));
    EXPECT_THAT(image.command, ElementsAre("run", "-x", "y z"));
    EXPECT_THAT(Ask(image.disk, "ls /"), AllOf(Not(HasSubstr("gone")), HasSubstr("owned")));
    EXPECT_THAT(Ask(image.disk, "ls /opaque"),
                AllOf(HasSubstr("new"), Not(HasSubstr("old")), Not(HasSubstr(".wh."))));
    EXPECT_EQ(Ask(image.disk, "cat /two"), "shared");
    EXPECT_THAT(Ask(image.disk, "stat /one"), HasSubstr("Links: 2"));
    EXPECT_THAT(Ask(image.disk, "stat /owned"),
                AllOf(ContainsRegex("User: +100000 +Group: +999"), HasSubstr("04750"),
                      HasSubstr("user.note (4) = \"kept\"")));
    EXPECT_LT(image.disk_bytes, 8U << 20);
    Output({"e2fsck", "-fn", PathOf(image.disk)});
  }
}

TEST_F(ImageTest, FailuresNameTheImageAndTheCause) {
  Write("layer/file");
  Push(kOci, {"layer"}, "arm64");
  EXPECT_THAT(ErrorOf(Pull()), AllOf(HasSubstr(reference_), HasSubstr("only linux/arm64")));
  EXPECT_THAT(ErrorOf(Pull(":absent")), AllOf(HasSubstr(reference_ + ":absent"), HasSubstr("404")));

  const std::string wrong = DigestOf("another");
  registry_.Put(kOci.manifest, "{}", wrong);
  EXPECT_THAT(ErrorOf(Pull(":v1@" + wrong)), HasSubstr("digest"));

  options_.insecure_registries = {"127.0.0.1"};
  EXPECT_THAT(ErrorOf(Pull()), HasSubstr("HTTPS"));
}

TEST_F(ImageTest, APrivateImageNeedsItsPassword) {
  Write("layer/file");
  Push(kDocker, {"layer"});
  registry_.RequireHeader("Basic dXNlcjpzZXNhbWU=");
  const auto secret = [&](const char* password) {
    return Cat(R"({"credHelpers":{")", registry_.host(), R"(":"absent"},"auths":{"http://)",
               registry_.host(), R"(":{"username":"user","password":")", password, "\"}}}");
  };
  EXPECT_FALSE(Pull());
  EXPECT_THAT(ErrorOf(Pull("", secret("barley"))),
              AllOf(HasSubstr(reference_), Not(HasSubstr("barley"))));
  EXPECT_EQ(Must(Pull("", secret("sesame"))).user, "app");
  EXPECT_THAT(ErrorOf(Pull("", "sesame")), HasSubstr("the pull secret is not a JSON object"));
}

TEST_F(ImageTest, APreloadedImageIsNotPulled) {
  Write("layer/file", "contents");
  Push(kOci, {"layer"});
  options_.preloaded_directory = Path("preloaded");
  Must(PreloadImage(options_, reference_));
  Must(PreloadImage(options_, reference_));
  const std::string digest = Must(ResolveImage(options_, reference_, ""));
  registry_.RequireHeader("nothing has this");
  EXPECT_EQ(Ask(Must(FetchImage(options_, reference_, digest, "")).disk, "cat /file"), "contents");
  EXPECT_THAT(ErrorOf(FetchImage(options_, reference_, "../..", "")), HasSubstr("bad digest"));
}

TEST_F(ImageTest, ATreeOfManyEmptyFilesFits) {
  for (int i = 0; i < 34000; ++i) Write(Cat("tree/", i % 200, "/file-", i));
  Must(MakeExt4Of(Path("tree"), Path("disk"), After(std::chrono::seconds(120))));
  EXPECT_THAT(Output({"e2fsck", "-fn", Path("disk")}), HasSubstr(" 34211/"));
}

TEST_F(ImageTest, AProgramThatWritesTooMuchIsStopped) {
  Write("work/large", std::string(3 << 20, 'x'));
  const auto run = [&](TreeSize limit, int seconds) {
    return ErrorOf(RunFilling({.argv = {"sleep", "600"}}, Path("work"), limit,
                              After(std::chrono::seconds(seconds))));
  };
  EXPECT_EQ(run({.bytes = 2 << 20, .files = 9}, 60), "it is larger than 2 MiB");
  EXPECT_EQ(run({.bytes = 9 << 20, .files = 2}, 60), "it has more than 2 files");
  EXPECT_EQ(run(kMaxImageSize, 0), "timed out");
}

TEST_F(ImageTest, AnEmptyDiskIsSparseAndSound) {
  for (const uint64_t bytes : {uint64_t{1} << 20, uint64_t{1'000'000'000}, uint64_t{1} << 40}) {
    const Fd disk = Must(MakeEmptyDisk(scratch_.path(), bytes));
    struct stat file {};
    ASSERT_EQ(fstat(disk.get(), &file), 0);
    EXPECT_EQ(file.st_size, bytes);
    EXPECT_EQ(file.st_nlink, 0U);
    EXPECT_LT(file.st_blocks * 512, 16 << 20);
    EXPECT_THAT(Ask(disk, "stats -h"),
                AllOf(ContainsRegex("Block size: +4096"), Not(HasSubstr("has_journal"))));
    Output({"e2fsck", "-fn", PathOf(disk)});
  }
}

TEST(ImageFormatTest, References) {
  const std::string digest = DigestOf("");
  const Reference full = Must(ParseReference("host:5000/a/b:v1@" + digest));
  EXPECT_EQ(full.repository, "host:5000/a/b");
  EXPECT_EQ(full.tag, "v1");
  EXPECT_EQ(full.digest, digest);
  EXPECT_EQ(Must(ParseReference("host:5000/a")).tag, "");
  for (const char* bad : {"", "--help", "/etc", "docker://a", "a b", "a\n", "a:", ":a", "a@b"}) {
    EXPECT_FALSE(ParseReference(bad)) << bad;
  }
}

TEST(ImageFormatTest, ManifestsAreChecked) {
  const auto check = [](const std::string& fields) {
    return ErrorOf(SelectImage(
        Cat(R"({"schemaVersion":2,"layers":[{"digest":")", DigestOf(""), "\",", fields, "}]}")));
  };
  EXPECT_THAT(check(R"("size":99999999999)"), HasSubstr("larger than"));
  EXPECT_THAT(check(R"("size":-1)"), HasSubstr("no size"));
  EXPECT_THAT(check(R"("size":1,"urls":["http://localhost/"])"), HasSubstr("outside the registry"));
  EXPECT_THAT(ErrorOf(SelectImage(R"({"schemaVersion":1})")), HasSubstr("schema 2"));
  const std::string deep = std::string(500000, '[') + std::string(500000, ']');
  EXPECT_THAT(ErrorOf(SelectImage(R"({"manifests":)" + deep + "}")), HasSubstr("bad digest"));
}

}  // namespace
}  // namespace ramet::store
