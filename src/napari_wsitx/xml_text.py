"""Users' text inside XML."""

import re
from xml.sax import saxutils

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_IN_ATTRIBUTES = {'"': "&quot;", "\n": "&#10;", "\r": "&#13;", "\t": "&#9;"}


def escaped(text: object) -> str:
    """For an element's content, or an attribute in double quotes."""
    return saxutils.escape(_NOT_IN_XML.sub("\N{REPLACEMENT CHARACTER}", str(text)), _IN_ATTRIBUTES)
