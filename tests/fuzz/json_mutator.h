/* Changes to JSON that leave it JSON. Most changes to its bytes would only test jansson. */
#ifndef FUZZ_JSON_MUTATOR_H
#define FUZZ_JSON_MUTATOR_H

#include <stddef.h>
#include <stdint.h>

/* In place. Gives the new size, or 0 if the text is no JSON or would outgrow `most`. */
size_t mutate_json(uint8_t *text, size_t size, size_t most);

#endif
