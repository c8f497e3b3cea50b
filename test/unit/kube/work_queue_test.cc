#include "lib/kube/work_queue.h"

#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <latch>
#include <thread>
#include <vector>

namespace ramet::kube {
namespace {

using namespace std::chrono_literals;

TEST(WorkQueue, HoldsAKeyOnceAndInOrder) {
  WorkQueue queue;
  for (const char* key : {"b", "a", "b"}) queue.Add(key);
  EXPECT_EQ(queue.size(), 2);
  EXPECT_EQ(queue.Next(), "b");
  EXPECT_EQ(queue.Next(), "a");
}

TEST(WorkQueue, AKeyAddedDuringItsTurnComesBackAfterIt) {
  WorkQueue queue;
  queue.Add("a");
  queue.Next();
  queue.Add("a");
  queue.Add("a");
  EXPECT_EQ(queue.size(), 0);
  queue.Done("a");
  EXPECT_EQ(queue.Next(), "a");
  queue.Done("a");
  EXPECT_EQ(queue.size(), 0);
}

TEST(WorkQueue, TheEarliestTimerWins) {
  WorkQueue queue;
  const Clock::time_point start = Clock::now();
  queue.AddAfter("never", Clock::duration::max());
  for (const Clock::duration delay : {1000ms * 3600, 20ms, 1000ms * 7200})
    queue.AddAfter("a", delay);
  EXPECT_EQ(queue.Next(), "a");
  EXPECT_GE(Clock::now() - start, 20ms);
}

TEST(WorkQueue, ATimerFiresWhileOtherWorkersAreBusy) {
  WorkQueue queue;
  std::latch all_busy(3);
  std::vector<std::jthread> workers;
  for (int i = 0; i < 3; ++i) {
    workers.emplace_back([&] {
      EXPECT_TRUE(queue.Next());
      all_busy.arrive_and_wait();
    });
  }
  for (int i = 1; i <= 3; ++i) queue.AddAfter(std::to_string(i), i * 10ms);
  all_busy.wait();
}

TEST(WorkQueue, RetriesSlowDownForAKeyAndOverall) {
  WorkQueue queue({.first_delay = 1s, .longest_delay = 5s, .spacing = 1h, .burst = 6});
  for (const auto delay : {1s, 2s, 4s, 5s, 5s}) EXPECT_EQ(queue.Retry("a"), delay);
  queue.Forget("a");
  EXPECT_EQ(queue.Retry("a"), 1s);
  EXPECT_GT(queue.Retry("b"), 50min);
}

TEST(WorkQueue, NoChangeIsMissedAndNoKeyIsShared) {
  constexpr int kChanges = 5000;
  WorkQueue queue;
  std::array<std::atomic<int>, 3> wanted{}, seen{}, holders{};
  std::latch caught_up(wanted.size());
  std::vector<std::jthread> workers;
  for (int i = 0; i < 4; ++i) {
    workers.emplace_back([&] {
      while (const auto key = queue.Next()) {
        const int index = std::stoi(*key);
        EXPECT_EQ(++holders[index], 1);
        const int value = wanted[index];
        std::this_thread::yield();
        if (seen[index].exchange(value) != value && value == kChanges) caught_up.count_down();
        --holders[index];
        queue.Done(*key);
      }
    });
  }
  for (int i = 0; i < kChanges * 3; ++i) {
    ++wanted[i % 3];
    queue.Add(std::to_string(i % 3));
  }
  caught_up.wait();
  queue.Shutdown();
}

}  // namespace
}  // namespace ramet::kube
