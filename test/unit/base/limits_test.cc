#include "lib/base/fair_share.h"
#include "lib/base/json_limits.h"
#include "test/unit/results.h"

namespace ramet {
namespace {

std::string Nested(size_t depth, const std::string& inner = "") {
  return std::string(depth, '[') + inner + std::string(depth, ']');
}

TEST(JsonLimits, BoundSizeDepthAndValuesButNotWhatStringsHold) {
  Must(CheckJsonLimits(Nested(100), 1));
  EXPECT_EQ(ErrorOf(CheckJsonLimits(Nested(101), 1)), "nests more than 100 deep");
  EXPECT_EQ(ErrorOf(CheckJsonLimits(std::string((1 << 20) + 1, ' '), 1)), "is larger than 1 MiB");
  EXPECT_EQ(ErrorOf(CheckJsonLimits(Nested(1, std::string(100'000, ',')), 1)),
            "has more than 100000 values");
  Must(CheckJsonLimits(R"("\")" + Nested(500) + '"', 1));
  EXPECT_FALSE(CheckJsonLimits(R"(["\\",)" + Nested(500) + ']', 1));
}

TEST(JsonLimits, PruningKeepsAllThatIsShallow) {
  EXPECT_FALSE(PruneDeepJson(Nested(100)));
  EXPECT_EQ(PruneDeepJson(Nested(100, Cat("1,", Nested(300'000), R"(,"]",{})"))),
            Nested(100, R"(1,null,"]",null)"));
}

size_t TakeAll(Shares& shares, const std::string& ns) {
  while (shares.Allows(ns)) shares.Take(ns);
  return shares.HeldBy(ns);
}

TEST(Shares, OneAloneGetsItsMostAndLeavesSomeForEveryLaterOne) {
  for (const size_t most : {1, 4, 7, 8, 32, 4096}) {
    Shares shares(most);
    EXPECT_EQ(TakeAll(shares, "first"), most);
    for (int i = 0; i < 20; ++i) EXPECT_GT(TakeAll(shares, Cat(i)), 0);
  }
}

TEST(Shares, TwoThatWantMoreComeToEqualParts) {
  Shares shares(700);
  TakeAll(shares, "first");
  for (int turn = 0; turn < 1000; ++turn) {
    shares.Return("first");
    TakeAll(shares, "second");
    TakeAll(shares, "first");
  }
  EXPECT_NEAR(shares.HeldBy("first"), shares.HeldBy("second"), 8);
}

TEST(FairShare, AWaitEndsWithAShareOrAtItsDeadline) {
  FairShare shares(1);
  FairShare::Share held = shares.TryTake("a");
  EXPECT_EQ(ErrorOf(shares.Await("a", After(std::chrono::milliseconds(1)), "pulls")),
            "the node is busy with its namespace's other pulls");
  EXPECT_TRUE(shares.Await("b", Clock::now(), "pulls"));
  const Thread holder([&](const std::stop_token&) {
    Sleep(std::chrono::milliseconds(20));
    held.reset();
  });
  EXPECT_TRUE(shares.Await("a", After(std::chrono::minutes(1)), "pulls"));
}

}  // namespace
}  // namespace ramet
