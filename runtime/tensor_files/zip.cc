// The zip archives that NumPy writes: stored or deflated members, with or without zip64 fields.
// Stored members stay in the mapped file, which the zip libraries do not offer.

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <utility>

#include <absl/cleanup/cleanup.h>
#define ZLIB_CONST
#include <zlib.h>

#include "runtime/tensor_files/formats.h"

namespace meshloom {
namespace {

constexpr absl::string_view kLocalHeader = "PK\3\4";
constexpr absl::string_view kDirectoryEntry = "PK\1\2";
constexpr absl::string_view kEnd = "PK\5\6";
constexpr absl::string_view kEnd64 = "PK\6\6";
constexpr absl::string_view kEnd64Locator = "PK\6\7";
constexpr size_t kLocalHeaderBytes = 30;
constexpr size_t kDirectoryEntryBytes = 46;
constexpr size_t kEndBytes = 22;
constexpr size_t kEnd64Bytes = 56;
constexpr size_t kEnd64LocatorBytes = 20;

constexpr uint64_t kSeeZip64 = 0xFFFFFFFF;
constexpr int kZip64Field = 1;
constexpr int kStored = 0;
constexpr int kDeflated = 8;
constexpr uint64_t kMaxDeflateRatio = 1032;

struct Entry {
  std::string name;
  int method = kStored;
  bool encrypted = false;
  uint32_t crc = 0;
  uint64_t size = 0;
  uint64_t stored_size = 0;
  uint64_t header_offset = 0;
};

absl::Status Damaged() { return BadInput("the zip archive is damaged or truncated"); }

bool HasRecord(absl::string_view file, uint64_t offset, absl::string_view signature, size_t bytes) {
  return offset <= file.size() && file.size() - offset >= bytes &&
         file.substr(offset, signature.size()) == signature;
}

uint32_t Crc(absl::string_view bytes, uint32_t crc = 0) {
  return bytes.empty() ? crc
                       : crc32_z(crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

void ReadZip64Field(absl::string_view extra, Entry& entry) {
  while (extra.size() >= 4) {
    absl::string_view field = extra.substr(4, ReadLittleEndian(extra, 2, 2));
    const bool zip64 = ReadLittleEndian(extra, 0, 2) == kZip64Field;
    extra.remove_prefix(4 + field.size());
    for (uint64_t* value : {&entry.size, &entry.stored_size, &entry.header_offset}) {
      if (!zip64 || *value != kSeeZip64 || field.size() < 8) continue;
      *value = ReadLittleEndian(field, 0, 8);
      field.remove_prefix(8);
    }
  }
}

absl::StatusOr<std::vector<Entry>> ReadDirectory(absl::string_view file) {
  const size_t end = file.rfind(kEnd, file.size() - kEndBytes);
  if (!HasRecord(file, end, kEnd, kEndBytes)) return Damaged();
  uint64_t count = ReadLittleEndian(file, end + 10, 2);
  uint64_t at = ReadLittleEndian(file, end + 16, 4);
  if (const size_t locator = end - kEnd64LocatorBytes;
      HasRecord(file, locator, kEnd64Locator, kEnd64LocatorBytes)) {
    const uint64_t end64 = ReadLittleEndian(file, locator + 8, 8);
    if (!HasRecord(file, end64, kEnd64, kEnd64Bytes)) return Damaged();
    count = ReadLittleEndian(file, end64 + 32, 8);
    at = ReadLittleEndian(file, end64 + 48, 8);
  }
  std::vector<Entry> entries;
  while (entries.size() < count) {
    if (!HasRecord(file, at, kDirectoryEntry, kDirectoryEntryBytes)) return Damaged();
    const auto field = [&](size_t offset, int width) {
      return ReadLittleEndian(file, at + offset, width);
    };
    const absl::string_view name = file.substr(at + kDirectoryEntryBytes, field(28, 2));
    const absl::string_view extra =
        file.substr(at + kDirectoryEntryBytes + name.size(), field(30, 2));
    entries.push_back({.name = std::string(name),
                       .method = static_cast<int>(field(10, 2)),
                       .encrypted = (field(8, 2) & 1) != 0,
                       .crc = static_cast<uint32_t>(field(16, 4)),
                       .size = field(24, 4),
                       .stored_size = field(20, 4),
                       .header_offset = field(42, 4)});
    ReadZip64Field(extra, entries.back());
    at += kDirectoryEntryBytes + name.size() + extra.size() + field(32, 2);
  }
  return entries;
}

std::optional<std::string> Inflate(absl::string_view deflated, uint64_t size) {
  if (size / kMaxDeflateRatio > deflated.size()) return std::nullopt;
  z_stream stream = {};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) return std::nullopt;
  const absl::Cleanup closer = [&stream] { inflateEnd(&stream); };
  std::string bytes(size, '\0');
  stream.next_in = reinterpret_cast<const Bytef*>(deflated.data());
  stream.next_out = reinterpret_cast<Bytef*>(bytes.data());
  int result = Z_OK;
  while (result == Z_OK) {
    constexpr uint64_t kChunk = 1 << 30;  // zlib counts in 32 bits.
    stream.avail_in = std::min<uint64_t>(deflated.size() - stream.total_in, kChunk);
    stream.avail_out = std::min<uint64_t>(size - stream.total_out, kChunk);
    result = inflate(&stream, Z_NO_FLUSH);
  }
  if (result != Z_STREAM_END || stream.total_out != size) return std::nullopt;
  return bytes;
}

absl::StatusOr<SharedBytes> ReadMember(const SharedBytes& file, const Entry& entry) {
  if (entry.encrypted || (entry.method != kStored && entry.method != kDeflated)) {
    return BadInput("member '", entry.name,
                    "' is encrypted, or compressed by a method other than deflate");
  }
  const absl::string_view text = file.text();
  if (!HasRecord(text, entry.header_offset, kLocalHeader, kLocalHeaderBytes)) return Damaged();
  const uint64_t start = entry.header_offset + kLocalHeaderBytes +
                         ReadLittleEndian(text, entry.header_offset + 26, 2) +
                         ReadLittleEndian(text, entry.header_offset + 28, 2);
  if (!HasRecord(text, start, "", entry.stored_size)) return Damaged();
  SharedBytes contents = file.Slice(start, entry.stored_size);
  if (entry.method == kDeflated) {
    std::optional<std::string> inflated = Inflate(contents.text(), entry.size);
    if (!inflated) return Damaged();
    contents = SharedBytes::Own(*std::move(inflated));
  }
  if (Crc(contents.text()) != entry.crc) {
    return BadInput("member '", entry.name, "' is damaged: its checksum does not match");
  }
  return contents;
}

// Little-endian numbers, each with its width in bytes.
std::string Numbers(std::initializer_list<std::pair<uint64_t, int>> numbers) {
  std::string bytes;
  for (const auto& [value, width] : numbers) AppendLittleEndian(bytes, value, width);
  return bytes;
}

constexpr int kZip64Version = 45;

}  // namespace

absl::StatusOr<std::vector<ZipMember>> ParseZip(const SharedBytes& file,
                                                int64_t max_inflated_bytes) {
  MESHLOOM_ASSIGN(const std::vector<Entry> entries, ReadDirectory(file.text()));
  uint64_t room = max_inflated_bytes;
  uint64_t unclaimed = file.size;  // Members that shared bytes could multiply the file's size.
  for (const Entry& entry : entries) {
    if (entry.stored_size > unclaimed) return Damaged();
    unclaimed -= entry.stored_size;
    if (entry.method == kStored) continue;
    if (entry.size > room) return BadInput("its arrays would not fit in memory once inflated");
    room -= entry.size;
  }
  std::vector<ZipMember> members;
  for (const Entry& entry : entries) {
    MESHLOOM_ASSIGN(SharedBytes contents, ReadMember(file, entry));
    members.push_back({entry.name, std::move(contents)});
  }
  return members;
}

std::string ZipWriter::Add(absl::string_view name, absl::Span<const absl::string_view> pieces) {
  uint64_t size = 0;
  uint32_t crc = 0;
  for (absl::string_view piece : pieces) {
    size += piece.size();
    crc = Crc(piece, crc);
  }
  constexpr int kUtf8Names = 1 << 11;
  constexpr int kFirstDay = 0x21;  // 1980-01-01, so that equal arrays give equal files.
  const std::string common = Numbers({{kZip64Version, 2},
                                      {kUtf8Names, 2},
                                      {kStored, 2},
                                      {0, 2},
                                      {kFirstDay, 2},
                                      {crc, 4},
                                      {kSeeZip64, 4},
                                      {kSeeZip64, 4},
                                      {name.size(), 2}});
  const std::string local_extra = Numbers({{kZip64Field, 2}, {16, 2}, {size, 8}, {size, 8}});
  const std::string extra =
      Numbers({{kZip64Field, 2}, {24, 2}, {size, 8}, {size, 8}, {offset_, 8}});
  // The zeros are the comment's length, the disk and the attributes.
  absl::StrAppend(&directory_, kDirectoryEntry, Numbers({{kZip64Version, 2}}), common,
                  Numbers({{extra.size(), 2}, {0, 6}, {0, 4}, {kSeeZip64, 4}}), name, extra);
  std::string header =
      absl::StrCat(kLocalHeader, common, Numbers({{local_extra.size(), 2}}), name, local_extra);
  offset_ += header.size() + size;
  ++count_;
  return header;
}

std::string ZipWriter::Finish() const {
  // NumPy knows an empty archive only by its plain end record.
  if (count_ == 0) return absl::StrCat(kEnd, std::string(kEndBytes - kEnd.size(), '\0'));
  const std::string end64 = Numbers({{kEnd64Bytes - 12, 8},
                                     {kZip64Version, 2},
                                     {kZip64Version, 2},
                                     {0, 8},
                                     {count_, 8},
                                     {count_, 8},
                                     {directory_.size(), 8},
                                     {offset_, 8}});
  const std::string locator = Numbers({{0, 4}, {offset_ + directory_.size(), 8}, {1, 4}});
  const std::string end = Numbers({{0, 4}, {kSeeZip64, 4}, {kSeeZip64, 4}, {kSeeZip64, 4}, {0, 2}});
  return absl::StrCat(directory_, kEnd64, end64, kEnd64Locator, locator, kEnd, end);
}

}  // namespace meshloom
