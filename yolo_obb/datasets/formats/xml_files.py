"""Reading XML into elements that know their line."""

from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from yolo_obb.datasets.findings import LabelError
from yolo_obb.errors import InputError

_LINE = " line"  # no attribute in a file can have this name


def read_xml(path: str) -> Element:
    """Tags come in lower case."""
    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler = lambda tag, keys: builder.start(tag.lower(), keys | {_LINE: parser.CurrentLineNumber})
    parser.EndElementHandler = lambda tag: builder.end(tag.lower())
    parser.CharacterDataHandler = builder.data
    try:
        with open(path, "rb") as file:
            parser.Parse(file.read().lstrip(), True)
    except expat.ExpatError as error:
        raise LabelError(f"not valid XML: {expat.ErrorString(error.code)}", error.lineno) from None
    except (ValueError, LookupError):
        raise LabelError("has an encoding that cannot be read. Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    return builder.close()


def line_of(element: Element) -> int:
    return int(element.attrib[_LINE])
