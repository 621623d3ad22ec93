#include "python/interrupts.h"

#include <atomic>
#include <csignal>
#include <mutex>
#include <thread>

#include <Python.h>
#include <pthread.h>
#include <semaphore.h>

namespace meshloom::python {
namespace {

// A signal handler may take no lock, so it wakes a thread that does the cancelling.
struct Watcher {
  Watcher() {
    sem_init(&signals, 0, 0);
    std::thread([this] {
      while (true) {
        sem_wait(&signals);
        const std::lock_guard lock(mutex);
        if (running != nullptr && interrupted) running->Cancel();
      }
    }).detach();
  }

  sem_t signals;
  std::atomic<bool> interrupted = false;
  std::mutex mutex;
  const Executable* running = nullptr;
  struct sigaction previous = {};
};

Watcher* watcher = nullptr;  // Never destroyed. A forked child makes its own.

void OnInterrupt(int signal) {
  PyErr_SetInterruptEx(signal);
  watcher->interrupted = true;
  sem_post(&watcher->signals);
}

}  // namespace

CancelOnInterrupt::CancelOnInterrupt(const Executable& executable) {
  if (watcher == nullptr) {
    pthread_atfork(nullptr, nullptr, [] { watcher = nullptr; });
    watcher = new Watcher;
  }
  const std::lock_guard lock(watcher->mutex);
  watcher->running = &executable;
  watcher->interrupted = false;
  struct sigaction action = {};
  action.sa_handler = OnInterrupt;
  sigaction(SIGINT, &action, &watcher->previous);
}

CancelOnInterrupt::~CancelOnInterrupt() {
  sigaction(SIGINT, &watcher->previous, nullptr);
  const std::lock_guard lock(watcher->mutex);
  watcher->running = nullptr;
}

}  // namespace meshloom::python
