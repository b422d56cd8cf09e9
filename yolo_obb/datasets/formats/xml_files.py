"""Reading XML into elements that know their line."""

from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from yolo_obb.datasets.findings import LabelError
from yolo_obb.utils import limits
from yolo_obb.utils.reading import read_bytes

_LINE = " line"  # no attribute in a file can have this name


def read_xml(path: str) -> Element:
    """Tags come in lower case."""
    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler = lambda tag, keys: builder.start(tag.lower(), keys | {_LINE: parser.CurrentLineNumber})
    parser.EndElementHandler = lambda tag: builder.end(tag.lower())
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = _refuse_entity
    try:
        parser.Parse(read_bytes(path, limits.COLLECTION_BYTES).lstrip(), True)
    except expat.ExpatError as error:
        raise LabelError(f"not valid XML: {expat.ErrorString(error.code)}", error.lineno) from None
    except (ValueError, LookupError):
        raise LabelError("has an encoding that cannot be read. Save it as UTF-8.") from None
    return builder.close()


def _refuse_entity(name: str, *_: object) -> None:
    raise LabelError(f"declares the entity '{name:.40}'. Entities can expand without bound, and labels need none.")


def line_of(element: Element) -> int:
    return int(element.attrib[_LINE])
