#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <string>
#include <thread>

#include "lib/kube/client.h"
#include "lib/kube/values.h"

namespace ramet::op {

// Logs what happens to objects, and posts it as Events from a thread of its own, so that no fork
// waits for one. An Event that can't be posted is dropped. Thread-safe.
class Events {
 public:
  struct Event {
    // The object that it is about.
    std::string ns;
    std::string name;
    std::string uid;
    bool warning = false;
    std::string reason;
    std::string note;
    const char* kind = "Sandbox";
    kube::Time time = std::chrono::system_clock::now();
  };

  explicit Events(kube::Client client);
  void Record(Event event);

 private:
  void Run(const std::stop_token& stop);

  const kube::Client client_;
  // Guards `pending_`.
  std::mutex mutex_;
  std::condition_variable_any added_;
  std::deque<Event> pending_;
  std::jthread thread_;
};

}  // namespace ramet::op
