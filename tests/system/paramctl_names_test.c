/* A name stays text in all that paramctl prints. */
#include <jansson.h>
#include <stdlib.h>

#include "tests/system/paramctl_fixture.h"

#define PLAIN_PART "\"a\\n%s%n' 重み"
#define OVERRIDE "\xE2\x80\xAE"
#define NAME PLAIN_PART OVERRIDE "b\xE2\x80\xAC"
#define SHOWN PLAIN_PART "<U+202E>b<U+202C>"

/* Each prints the name, and together they leave the cluster as it was. */
static const char *const lines[] = {
    "create \"$NAME\" --shape keyed,2 --rule sgd",
    "ls",
    "top --count 1 --interval 0.01",
    "describe \"$NAME\"",
    "set \"$NAME\" lr=1",
    "get \"$NAME\" rows.npy --ids 1",
    "put \"$NAME\" rows.npy --ids 1",
    "push \"$NAME\" rows.npy --ids 1",
    "follow --rounds 1",
    "export all.safetensors",
    "delete \"$NAME\" --ids 1",
    "drop \"$NAME\"",
    "workers",
};

static paramd_group *set_up_name(void)
{
    setenv("NAME", NAME, 1);
    paramd_group *group;
    assert_ok(
        paramd_join(client, &(struct paramd_group_options){NAME, .size = 1}, &group, &last_error));
    return group;
}

START_TEST(text_shows_what_would_disturb_the_line)
{
    paramd_group *group = set_up_name();
    for (size_t i = 0; i < COUNT(lines); i++) {
        const char *text = shell(0, "paramctl %s", lines[i])->out;
        assert_contains(text, SHOWN);
        ck_assert_msg(!strstr(text, "\xE2\x80"), "%s", text);
    }
    assert_refused("paramctl describe \"$NAME\"", 1, SHOWN);
    assert_ok(paramd_leave(group, &last_error));
}
END_TEST

START_TEST(json_has_the_exact_name_in_ascii)
{
    paramd_group *group = set_up_name();
    json_t *name = json_string(NAME);
    char *quoted = json_dumps(name, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
    for (size_t i = 0; i < COUNT(lines); i++) {
        const char *text = shell(0, "paramctl --json %s", lines[i])->out;
        json_t *object = json_loads(text, 0, NULL);
        ck_assert_msg(object, "%s", text);
        assert_contains(text, quoted);
        json_decref(object);
    }
    free(quoted);
    json_decref(name);
    assert_ok(paramd_leave(group, &last_error));
}
END_TEST

void add_tests(TCase *tests)
{
    add_paramctl_fixture(tests);
    tcase_add_test(tests, text_shows_what_would_disturb_the_line);
    tcase_add_test(tests, json_has_the_exact_name_in_ascii);
}
