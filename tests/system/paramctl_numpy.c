#include "tests/system/paramctl_numpy.h"

#include <stdio.h>
#include <stdlib.h>

#define PYTHON "/usr/bin/python3"

/* `load` is as strict as the safetensors package. bfloat16 is given and taken as uint16. */
static const char PRELUDE[] =
    "import json, numpy as np\n"
    "TYPES = dict(F16='f2', BF16='u2', F32='f4', F64='f8', I64='i8', BOOL='?', C64='c8')\n"
    "def write(path, header, data=b''):\n"
    "    text = json.dumps(header).encode()\n"
    "    open(path, 'wb').write(len(text).to_bytes(8, 'little') + text + data)\n"
    "def save(path, **tensors):\n"
    "    header, data = {'__metadata__': {'format': 'pt'}}, b''\n"
    "    for name, x in tensors.items():\n"
    "        dtype, = (key for key in TYPES if x.dtype == TYPES[key])\n"
    "        header[name] = dict(dtype=dtype, shape=x.shape,\n"
    "                            data_offsets=[len(data), len(data) + x.nbytes])\n"
    "        data += x.tobytes()\n"
    "    write(path, header, data)\n"
    "def load(path):\n"
    "    data = open(path, 'rb').read()\n"
    "    start = 8 + int.from_bytes(data[:8], 'little')\n"
    "    header, tensors, used = json.loads(data[8:start]), {}, 0\n"
    "    header.pop('__metadata__', 0)\n"
    "    for name, entry in sorted(header.items(), key=lambda item: item[1]['data_offsets']):\n"
    "        begin, end = entry['data_offsets']\n"
    "        assert begin == used\n"
    "        x = np.frombuffer(data[start + begin:start + end], TYPES[entry['dtype']])\n"
    "        tensors[name], used = x.reshape(entry['shape']), end\n"
    "    assert start + used == len(data)\n"
    "    return tensors\n"
    "def bits(tensors):\n"
    "    return {name: (x.dtype, x.shape, x.tobytes()) for name, x in tensors.items()}\n";

void numpy(const char *script)
{
    shell(0, PYTHON " - <<'END'\n%s%s\nEND", PRELUDE, script);
}

/* Python starts it, since a process inherits the peak of the one that it was forked from. */
long peak_memory(const char *arguments)
{
    const struct process_output *output =
        shell(0,
              PYTHON
              " -c 'import resource as r, subprocess, sys\n"
              "subprocess.run(sys.argv[1:], check=True, stdout=2)\n"
              "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)' \"$PARAMCTL\" --server \"$SERVER\" "
              "--timeout 120 %s",
              arguments);
    return strtol(output->out, NULL, 10);
}

void add_numpy_fixture(TCase *tests)
{
    if (process_wait(process_start((const char *[]){PYTHON, "-c", "import numpy", NULL}, -1, -1))) {
        puts("skipped: " PYTHON " with NumPy is missing");
        exit(EXIT_SKIPPED);
    }
    add_paramctl_fixture(tests);
}
