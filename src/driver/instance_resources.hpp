#pragma once

#include <pthread.h>

#include <atomic>
#include <map>
#include <set>
#include <unordered_set>
#include <vector>

#include "support/free_ranges.hpp"
#include "support/mutex.hpp"

namespace unstick::driver {

/// Undocumented: the driver expects to live as long as the process, so unloading it leaves a thread,
/// descriptors, mappings and heap blocks behind. This class lists them for one instance, as they are made.
class InstanceResources {
 public:
  /// Descriptors are listed only while one of these lives. A descriptor that is opened at another time may be
  /// for the program, which would close it unseen.
  class SettingUp {
   public:
    SettingUp();
    SettingUp(const SettingUp&) = delete;
    SettingUp& operator=(const SettingUp&) = delete;
    ~SettingUp();
  };

  void* add_block(void* block);
  /// False if the block is not to be freed after all.
  bool remove_block(void* block);
  void free_block(void* block);

  int add_descriptor(int descriptor);
  void remove_descriptor(int descriptor);

  void add_mapping(Range range);
  void remove_mapping(Range range);

  void add_thread(pthread_t thread);
  /// False if the thread has been joined already.
  bool remove_thread(pthread_t thread);

  int create_key(pthread_key_t* key, void (*destructor)(void*));
  int delete_key(pthread_key_t key);

  void begin_retirement(std::vector<uint64_t> handles);
  bool is_retiring() const { return is_retiring_; }

  /// After this none of the instance's code runs unasked. False if some thread could not be stopped.
  bool stop_threads();

  /// Frees all that is listed, but for the pages of `kept`.
  void release(const std::vector<Range>& kept);

  /// Empties the lists, and frees nothing.
  void forget();

  /// For `fork`, whose child must find the lists whole.
  void lock() { mutex_.lock(); }
  void unlock() { mutex_.unlock(); }

 private:
  bool holds_a_handle(void* block) const;

  std::atomic<bool> is_retiring_ = false;
  Mutex<LockKind::held_by_fork> mutex_;  // For what follows.
  std::unordered_set<void*> blocks_;
  bool blocks_are_certain_ = true;
  std::set<int> descriptors_;
  std::map<uint64_t, uint64_t> mappings_;  // From start to end.
  std::set<pthread_t> threads_, joined_;
  std::map<pthread_key_t, size_t> keys_;  // With the relay of each one's destructor.
  bool keys_are_relayed_ = true;
  std::vector<uint64_t> handles_;
};

}  // namespace unstick::driver
