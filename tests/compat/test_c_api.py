"""A program that was compiled against a release needs no rebuild, and can still be rebuilt."""

import re

from builds import assert_only_grew
from daemons import output_of

# The library allocates these and hands out pointers to them, so they may grow at the end.
GROWING_STRUCTS = {
    "paramd_changes",
    "paramd_checkpoint",
    "paramd_checkpoint_listing",
    "paramd_cluster_status",
    "paramd_description",
    "paramd_listing",
    "paramd_shard_status",
    "paramd_worker",
    "paramd_worker_listing",
}


def exports(build):
    symbols = output_of("nm", "--dynamic", "--defined-only", "--just-symbols", build.library)
    soname = re.findall(r"soname: \[.*\]", output_of("readelf", "--dynamic", build.library))
    # "@@" marks a symbol's newest version. A program finds an older one just as well.
    return {*symbols.replace("@@", "@").split(), *soname}


def test_symbols_keep_their_versions(release, today):
    assert_only_grew(exports(release), exports(today), "paramd_connect@PARAMD_0.1")


def declarations(header):
    """Without comments, preprocessor lines or the headers that it includes."""
    own_text = re.sub(r"(?m)^#(include|pragma).*", "", header.read_text())
    return output_of("cc", "-E", "-P", "-x", "c", "-", input=own_text)


def function_checks(text):
    for prototype, name in re.findall(r"(?m)^(\w[^;{}(]*\b(paramd_\w+)\([^;{}]*\))\s*[;{]", text):
        released = prototype.replace("static inline ", "").replace(f"{name}(", "released(")
        yield f"""{{ typedef {released};
            CHECK(SAME_TYPE(released, {name}), "the type of {name}()"); }}"""


def enum_checks(text):
    for body in re.findall(r"enum (?:\w+ )?\{(.*?)\}", text, re.DOTALL):
        released = body.replace("PARAMD_", "RELEASED_PARAMD_")
        checks = [
            f'CHECK((long)RELEASED_{name} == (long){name}, "the value of {name}");'
            for name in re.findall(r"PARAMD_\w+", body)
        ]
        yield "\n".join([f"{{ enum {{ {released} }};", *checks, "}"])


def member_names(body):
    body = re.sub(r"\(\*(\w+)\)\(.*?\)", r"\1", body, flags=re.DOTALL)  # pointers to functions
    return re.findall(r"(\w+)(?:\[\d+\])?[,;]", body)


def struct_checks(text):
    for name, body in re.findall(r"struct (\w+) \{(.*?)\};", text, re.DOTALL):
        members = member_names(body)
        # A later version gives `reserved` a meaning, and leaves all before it alone.
        in_use = "offsetof(struct released, reserved)" if "reserved" in members else "sizeof old"
        checks = [
            f"""CHECK(offsetof(struct released, {member}) == offsetof(struct {name}, {member}) &&
                SAME_TYPE(old.{member}, new.{member}), "the place or type of {name}.{member}");"""
            for member in members
            if member != "reserved"
        ]
        if name not in GROWING_STRUCTS:
            checks += [
                f'CHECK(sizeof old == sizeof new, "the size of {name}");',
                f'CHECK(__alignof(old) == __alignof(new), "the alignment of {name}");',
                # An old program leaves anything in its padding, so no new member can go there.
                f'CHECK(SAME_PADDING(old, new, {in_use}), "the padding of {name}");',
            ]
        opening = f"{{ struct released {{ {body} }} old; struct {name} new;"
        yield "\n".join([opening, *checks, "}"])


PROBE = r"""
#include <paramd.h>
#include <stdio.h>
#include <string.h>

#define CHECK(same, what) printf("%%s %%s\n", (same) ? "kept" : "CHANGED", what)
#define SAME_TYPE(a, b) __builtin_types_compatible_p(__typeof(a), __typeof(b))
#define MARK_MEMBERS(value) (memset(&value, 0xff, sizeof value), __builtin_clear_padding(&value))
#define SAME_PADDING(a, b, bytes) (MARK_MEMBERS(a), MARK_MEMBERS(b), !memcmp(&a, &b, bytes))

int main(void)
{
%s
}
"""


def test_functions_structs_and_enums_keep_their_types_and_values(release, today, tmp_path):
    """gcc compares the release's declarations with each header. A missing name is an error."""
    text = declarations(release.header)
    checks = "\n".join([*function_checks(text), *enum_checks(text), *struct_checks(text)])

    def kept_by(build):
        probe = tmp_path / "probe"
        output_of("gcc", f"-I{build.header.parent}", "-xc", "-", "-o", probe, input=PROBE % checks)
        return set(output_of(probe).splitlines())

    released = kept_by(release)
    functions = {export.partition("@")[0] for export in exports(release) if "@" in export}
    assert {f"kept the type of {function}()" for function in functions} <= released
    assert "kept the value of PARAMD_KEYED" in released
    example = "kept the place or type of paramd_connect_options.interrupted"
    assert_only_grew(released, kept_by(today), example)
