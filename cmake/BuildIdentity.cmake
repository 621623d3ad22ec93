# Script: writes OUTPUT, which defines the names in driver/saved/build_identity.h, from RELEASE and the
# contents of the files that LIST names, one a line.

file(STRINGS ${LIST} sources)
set(hashes "${RELEASE}")
foreach(source IN LISTS sources)
  file(SHA1 ${source} hash)
  string(APPEND hashes ${hash})
endforeach()
string(SHA1 hash "${hashes}")
file(WRITE ${OUTPUT} "namespace meshloom {
extern const char* const kRelease = \"${RELEASE}\";
extern const char* const kBuildHash = \"${hash}\";
}
")
