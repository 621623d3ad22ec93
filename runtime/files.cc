#include "runtime/files.h"

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <system_error>
#include <utility>

#include <absl/cleanup/cleanup.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

namespace meshloom {
namespace {

namespace fs = std::filesystem;

// A path that cannot be used is the user's to fix; a full or failing disk is a run-time failure.
absl::Status FileError(absl::string_view verb, absl::string_view path, int code = errno) {
  const std::string message =
      absl::StrCat("cannot ", verb, " ", path, ": ", std::generic_category().message(code));
  const bool disk = code == ENOSPC || code == EDQUOT || code == EFBIG || code == EIO;
  return disk ? absl::ResourceExhaustedError(message) : absl::InvalidArgumentError(message);
}

absl::Status TooLong(absl::string_view path, int64_t max_bytes) {
  return BadInput(path, " is longer than the limit of ", max_bytes >> 20, " MiB");
}

absl::StatusOr<SharedBytes> ReadToEnd(int file, absl::string_view path, int64_t max_bytes) {
  std::string bytes;
  char chunk[1 << 16];
  while (const ssize_t count = read(file, chunk, sizeof chunk)) {
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return FileError("read", path);
    if (bytes.size() + count > max_bytes) return TooLong(path, max_bytes);
    bytes.append(chunk, count);
  }
  return SharedBytes::Own(std::move(bytes));
}

absl::StatusOr<SharedBytes> ReadOrMap(const std::string& path, int64_t max_bytes, bool map) {
  if (path == "-") return ReadToEnd(STDIN_FILENO, "standard input", max_bytes);
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return FileError("read", path);
  const absl::Cleanup closer = [file] { close(file); };
  struct stat info;
  if (fstat(file, &info) != 0) return FileError("read", path);
  const size_t size = S_ISREG(info.st_mode) ? info.st_size : 0;
  if (!map && size > max_bytes) return TooLong(path, max_bytes);
  void* pages = !map || size == 0 ? MAP_FAILED
                                  : mmap(nullptr, size, PROT_READ | PROT_WRITE,
                                         MAP_PRIVATE | MAP_NORESERVE, file, 0);
  if (pages == MAP_FAILED) return ReadToEnd(file, path, max_bytes);
  const auto unmap = [size](std::byte* data) { munmap(data, size); };
  return SharedBytes{{static_cast<std::byte*>(pages), unmap}, size};
}

absl::Status WriteAll(int file, absl::string_view path,
                      absl::Span<const absl::string_view> pieces) {
  for (absl::string_view piece : pieces) {
    while (!piece.empty()) {
      const ssize_t count = write(file, piece.data(), piece.size());
      if (count < 0 && errno != EINTR) return FileError("write", path);
      if (count > 0) piece.remove_prefix(count);
    }
  }
  return absl::OkStatus();
}

// Devices and pipes cannot be replaced, only written to.
bool IsSpecialFile(const std::string& path) {
  std::error_code ignored;
  return fs::is_other(fs::status(path, ignored));
}

// The file that writing to `path` replaces: links are followed.
fs::path Destination(const std::string& path) {
  std::error_code error;
  const fs::path resolved = fs::weakly_canonical(fs::absolute(path, error), error);
  return error ? fs::path(path) : resolved;
}

// A file in the destination's folder. Where the file system allows, it has no name until it is
// complete, so that even a killed process leaves nothing behind.
class Draft {
 public:
  explicit Draft(fs::path destination) : destination_(std::move(destination)) {
    static std::atomic<int> serial = 0;
    name_ = destination_.parent_path() / absl::StrCat(".meshloom-", getpid(), "-", serial++);
    if (access("/proc/self/fd", X_OK) == 0) {
      file_ = open(destination_.parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
    }
    if (file_ < 0) {
      file_ = open(name_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
      named_ = file_ >= 0;
    }
  }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() {
    if (file_ >= 0) close(file_);
    if (named_) unlink(name_.c_str());
  }

  int file() const { return file_; }

  // Sets errno when it fails.
  bool Publish() {
    if (struct stat old; stat(destination_.c_str(), &old) == 0) fchmod(file_, old.st_mode & 0777);
    const std::string handle = absl::StrCat("/proc/self/fd/", file_);
    named_ =
        named_ || linkat(AT_FDCWD, handle.c_str(), AT_FDCWD, name_.c_str(), AT_SYMLINK_FOLLOW) == 0;
    if (!named_ || close(std::exchange(file_, -1)) != 0) return false;
    named_ = rename(name_.c_str(), destination_.c_str()) != 0;
    return !named_;
  }

 private:
  fs::path destination_;
  fs::path name_;
  int file_ = -1;
  bool named_ = false;
};

}  // namespace

SharedBytes SharedBytes::Own(std::string bytes) {
  const auto owner = std::make_shared<std::string>(std::move(bytes));
  return {{owner, reinterpret_cast<std::byte*>(owner->data())}, owner->size()};
}

SharedBytes SharedBytes::Slice(size_t offset, size_t count) const {
  return {{data, data.get() + offset}, count};
}

absl::StatusOr<SharedBytes> ReadFile(const std::string& path, int64_t max_bytes) {
  return ReadOrMap(path, max_bytes, /*map=*/false);
}

absl::StatusOr<SharedBytes> MapFile(const std::string& path, int64_t max_piped_bytes) {
  return ReadOrMap(path, max_piped_bytes, /*map=*/true);
}

bool IsSameFile(const std::string& a, const std::string& b) {
  std::error_code ignored;
  return !IsSpecialFile(a) && (fs::equivalent(a, b, ignored) || Destination(a) == Destination(b));
}

absl::Status CreateFolder(const std::string& path) {
  std::error_code error;
  fs::create_directories(path, error);
  return error ? FileError("create", path, error.value()) : absl::OkStatus();
}

absl::Status CheckWritable(const std::string& path) {
  if (path == "-" || IsSpecialFile(path)) return absl::OkStatus();
  const fs::path destination = Destination(path);
  std::error_code ignored;
  if (fs::is_directory(destination, ignored)) return FileError("write", path, EISDIR);
  if (access(destination.parent_path().c_str(), W_OK) != 0) return FileError("write", path);
  if (access(destination.c_str(), W_OK) != 0 && errno != ENOENT) return FileError("write", path);
  return absl::OkStatus();
}

absl::Status WriteFile(const std::string& path, absl::Span<const absl::string_view> pieces) {
  if (path == "-" || path == "/dev/stdout") {
    std::fflush(stdout);
    return WriteAll(STDOUT_FILENO, "standard output", pieces);
  }
  if (IsSpecialFile(path)) {
    const int file = open(path.c_str(), O_WRONLY | O_CLOEXEC);
    if (file < 0) return FileError("write", path);
    const absl::Cleanup closer = [file] { close(file); };
    return WriteAll(file, path, pieces);
  }
  MESHLOOM_TRY(CheckWritable(path));
  Draft draft(Destination(path));
  if (draft.file() < 0) return FileError("write", path);
  MESHLOOM_TRY(WriteAll(draft.file(), path, pieces));
  return draft.Publish() ? absl::OkStatus() : FileError("write", path);
}

}  // namespace meshloom
