"""A copy of a GGUF file with other tensors."""

import gguf

from tests.support.tiny import finish


def rewritten(source, path, replacements):
    """`replacements` has a tensor's data and type by its name."""
    reader = gguf.GGUFReader(source)
    writer = gguf.GGUFWriter(path, reader.fields["general.architecture"].contents())
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF.", "general.")):
            writer.add_key_value(key, field.contents(), *field.types)
    for tensor in reader.tensors:
        data, type = replacements.get(tensor.name, (tensor.data, "F32"))
        writer.add_tensor(tensor.name, data, raw_dtype=gguf.GGMLQuantizationType[type])
    return finish(writer, path)
