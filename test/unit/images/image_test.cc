#include <sys/stat.h>
#include <sys/xattr.h>

#include <future>

#include "lib/base/retry.h"
#include "shim/store/images/preloaded.h"
#include "test/unit/images/fixture.h"

namespace ramet::store {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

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
    EXPECT_LT(image.disk.bytes, 8U << 20);
    FlatDisk(image.disk).Check();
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
  EXPECT_FALSE(Pull());
  EXPECT_THAT(ErrorOf(Pull("", PullSecret("barley"))),
              AllOf(HasSubstr(reference_), Not(HasSubstr("barley"))));
  EXPECT_EQ(Must(Pull("", PullSecret("sesame"))).user, "app");
  EXPECT_THAT(ErrorOf(Pull("", "sesame")), HasSubstr("the pull secret is not a JSON object"));
}

TEST_F(ImageTest, APreloadedImageIsNotPulled) {
  Write("layer/file", "contents");
  Push(kOci, {"layer"});
  options_.preloaded_directory = Path("preloaded");
  Must(PreloadImage(options_, reference_));
  Must(PreloadImage(options_, reference_));
  registry_.Misbehave("/blobs/", 500);
  const Image image = Must(Pull());
  EXPECT_EQ(Ask(image.disk, "cat /file"), "contents");
  registry_.Stop();
  Must(Pull("@" + image.digest));
}

TEST_F(ImageTest, ADigestThatANamespaceHasPulledNeedsNoRegistry) {
  const std::string index = PutIndex(registry_, PushSmall());
  const std::string digest = Must(Pull()).digest;
  registry_.Misbehave("/", 503);
  EXPECT_EQ(Ask(Must(Pull("@" + digest)).disk, "cat /file"), "contents");
  EXPECT_EQ(Must(Pull(":v1@" + index)).digest, digest);
  EXPECT_EQ(registry_.troubled(), 0);
  registry_.Stop();
  Must(Pull("@" + digest, PullSecret("new")));
  EXPECT_EQ(Pull().error().code, kRegistryTrouble);
  EXPECT_EQ(Pull("@" + digest, "", "other").error().code, kRegistryTrouble);
}

TEST_F(ImageTest, ACachedImageGoesOnlyToThoseWhomItsOwnRepositoryAccepts) {
  const std::string descriptor = PushSmall();
  registry_.RequireHeader("Basic dXNlcjpzZXNhbWU=");
  const std::string digest = Must(Pull("", PullSecret("sesame"))).digest;
  registry_.Misbehave("/blobs/", 500);
  EXPECT_THAT(ErrorOf(Pull("@" + digest, "", "other")), HasSubstr("unauthorized"));
  EXPECT_THAT(ErrorOf(Pull("@" + digest, PullSecret("barley"))), HasSubstr("unauthorized"));
  Must(Pull("@" + digest, PullSecret("sesame"), "friend"));

  FakeRegistry own;
  PutIndex(own, descriptor);
  options_.insecure_registries.push_back(own.host());
  reference_ = own.host() + "/team/app";
  EXPECT_THAT(ErrorOf(Pull("", "", "other")), HasSubstr("404"));
  EXPECT_THAT(PullCache(options_).Namespaces(), ElementsAre("friend", "team"));
}

TEST_F(ImageTest, AnImageGoesWithItsLastNamespaceOrWhenNobodyHasItOpen) {
  PushSmall("first");
  const std::string first = Must(Pull()).digest;
  Must(Pull("", "", "other"));
  PushSmall("second");
  std::optional<Image> second = Must(Pull("", "", "third"));
  registry_.Stop();

  PullCache cache(options_);
  cache.Forget("");
  cache.Forget("team");
  EXPECT_FALSE(Pull("@" + first));
  Must(Pull("@" + first, "", "other"));
  cache.Forget("other");
  EXPECT_FALSE(cache.EvictUnused());
  second.reset();
  EXPECT_TRUE(cache.EvictUnused());
  EXPECT_THAT(cache.Namespaces(), testing::IsEmpty());
  for (const char* name : {"pulled/images", "pulled/layers", "pulled/grants"}) {
    EXPECT_TRUE(std::filesystem::is_empty(Path(name))) << name;
  }
}

TEST_F(ImageTest, ALayerThatIsOpenWhenItsLastNamespaceGoesFollowsOnceItIsClosed) {
  PushSmall();
  PullCache cache(options_);
  std::optional<Image> image = Must(cache.Pull("team", reference_, ""));
  cache.Forget("team");
  const auto gone = [&] { return std::filesystem::is_empty(Path("pulled/layers")); };
  EXPECT_FALSE(gone());
  image.reset();
  EXPECT_TRUE(RetryUntil(After(std::chrono::minutes(1)),
                         {std::chrono::milliseconds(50), std::chrono::seconds(1)}, gone));
}

TEST_F(ImageTest, OnlyARefusalIsFinal) {
  PushSmall();
  for (const int status : {403, 404, 408, 429, 500, 503}) {
    registry_.Misbehave("/manifests/", status);
    const Error error = Pull().error();
    EXPECT_EQ(error.code, status <= 404 ? 0 : kRegistryTrouble) << error.message;
  }
  registry_.Misbehave("no path has this", 0);
  options_.keep_free_bytes = UINT64_MAX;
  EXPECT_EQ(Pull().error().code, ENOSPC);
  options_.keep_free_bytes = 0;
  options_.patience = std::chrono::seconds(1);
  for (const char* part : {"/manifests/", "/blobs/"}) {
    registry_.Misbehave(part, 0);
    const Error error = Pull().error();
    EXPECT_EQ(error.code, kRegistryTrouble);
    EXPECT_THAT(error.message, HasSubstr("did not answer in time"));
  }
}

TEST_F(ImageTest, ARegistryThatHangsHoldsUpOnlyThoseWhoNameIt) {
  PushSmall();
  auto hung = std::make_unique<FakeRegistry>();
  hung->Misbehave("/manifests/", 0);
  options_.insecure_registries.push_back(hung->host());
  PullCache cache(options_);
  std::vector<std::future<Result<Image>>> waiting;
  while (waiting.size() < 10) {
    waiting.push_back(std::async(std::launch::async, &PullCache::Pull, &cache, "noisy",
                                 hung->host() + "/app", "", PullProgress()));
  }
  RetryUntil(After(std::chrono::seconds(30)), {std::chrono::milliseconds(10)},
             [&] { return hung->troubled() == 8; });
  EXPECT_TRUE(cache.Pull("team", reference_, ""));
  EXPECT_EQ(hung->troubled(), 8);
  hung.reset();
  for (auto& each : waiting) EXPECT_EQ(each.get().error().code, kRegistryTrouble);
}

TEST_F(ImageTest, AnImagePreloadedByAnEarlierReleaseStillOpens) {
  PushSmall();
  const std::string digest = Must(Pull()).digest;
  const std::string folder = "old/sha256-" + digest.substr(7);
  Write(folder + "/config.json", R"({"os":"linux","architecture":"amd64"})");
  Write("tree/file", "converted before");
  Output({"mke2fs", "-q", "-b", "4096", "-d", Path("tree"), Path(folder + "/disk.ext4"), "2M"});
  options_.preloaded_directory = Path("old");
  EXPECT_EQ(Ask(Must(Pull()).disk, "cat /file"), "converted before");
}

TEST_F(ImageTest, ALayerThatIsNoArchiveOrNotWhatItsDigestSaysIsRefused) {
  Write("junk.tar", std::string(2000, 'j'));
  Push(kOci, {"junk"});
  EXPECT_THAT(ErrorOf(Pull()), HasSubstr("a layer is not a whole tar archive"));
  PushSmall();
  const std::string layer = Output({"gzip", "-c", Path("layer.tar")});
  registry_.Put(kOci.layer, std::string(layer.size(), 'x'), DigestOf(layer));
  EXPECT_THAT(ErrorOf(Pull()), HasSubstr("igest"));
  EXPECT_TRUE(std::filesystem::is_empty(Path("pulled/layers")));
}

TEST_F(ImageTest, AnEmptyDiskIsSparseAndSound) {
  for (const uint64_t bytes : {uint64_t{1} << 20, uint64_t{1'000'000'000}, uint64_t{1} << 40}) {
    const Fd disk = Must(MakeEmptyDisk(scratch_.path(), bytes));
    struct stat file {};
    ASSERT_EQ(fstat(disk.get(), &file), 0);
    EXPECT_EQ(file.st_size, bytes);
    EXPECT_EQ(file.st_nlink, 0U);
    EXPECT_LT(file.st_blocks * 512, 16 << 20);
    const std::string path = Cat("/proc/", getpid(), "/fd/", disk.get());
    EXPECT_THAT(Output({"debugfs", "-R", "stats -h", path}),
                AllOf(ContainsRegex("Block size: +4096"), Not(HasSubstr("has_journal"))));
    Output({"e2fsck", "-fn", path});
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
  EXPECT_THAT(ErrorOf(SelectImage(R"({"manifests":)" + deep + "}")), HasSubstr("100 deep"));
}

}  // namespace
}  // namespace ramet::store
