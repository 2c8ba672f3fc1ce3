/* Users store these keys in their models, so the hash can never change. */
#define XXH_INLINE_ALL /* most strings are so short that a call would cost as much as the hash */
#include <assert.h>
#include <paramd.h>
#include <string.h>
#include <xxhash.h>

void paramd_string_keys(const char *const *strings, const size_t *lengths, size_t count,
                        int64_t *keys)
{
    for (size_t i = 0; i < count; i++) {
        size_t length = lengths ? lengths[i] : strlen(strings[i]);
        assert(strings[i] || !length);
        keys[i] = (int64_t)XXH64(strings[i], length, 0);
    }
}
