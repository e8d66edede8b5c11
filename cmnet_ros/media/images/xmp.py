"""Edit the XMP properties that enhancement or a change of format makes false."""

from collections.abc import Mapping
from xml.dom import minidom
from xml.parsers.expat import ExpatError

_GOOGLE_PHOTOS = 'http://ns.google.com/photos/'
APPENDED_CONTENT_PROPERTIES = dict.fromkeys(
    (
        f'{_GOOGLE_PHOTOS}1.0/container/',
        f'{_GOOGLE_PHOTOS}1.0/camera/MotionPhoto',
        f'{_GOOGLE_PHOTOS}1.0/camera/MicroVideo',
        f'{_GOOGLE_PHOTOS}dd/1.0/device/',
        'http://ns.adobe.com/hdr-gain-map/1.0/',
        'http://ns.apple.com/HDRGainMap/1.0/',
    )
)
"""Removes the properties that announce a gain map, a motion clip or a depth map."""
SRGB_PROPERTIES = {
    'http://ns.adobe.com/photoshop/1.0/ICCProfile': 'sRGB IEC61966-2.1',
    'http://ns.adobe.com/exif/1.0/ColorSpace': '1',
}
UPRIGHT_PROPERTIES = {'http://ns.adobe.com/tiff/1.0/Orientation': '1'}


def edit_xmp(xmp: bytes, edits: Mapping[str, str | None]) -> bytes:
    """Set the existing properties whose URI starts with a key of `edits`; None removes them.

    Malformed XMP, and XMP without such a property, is returned unchanged.
    """
    try:
        document = minidom.parseString(xmp.rstrip(b'\0'))
        elements = document.getElementsByTagName('*')
    except (ExpatError, LookupError, ValueError, RecursionError):
        return xmp
    is_modified = False
    for element in elements:
        for node in (*element.attributes.values(), element):
            uri = f'{node.namespaceURI}{node.localName}'
            if prefix := next(filter(uri.startswith, edits), None):
                _set_property(document, element, node, edits[prefix])
                is_modified = True
    if not is_modified:
        return xmp
    return ''.join(node.toxml() for node in document.childNodes).encode()


def _set_property(
    document: minidom.Document, element: minidom.Element, node: minidom.Node, value: str | None
) -> None:
    """Set or remove `node`, which is `element` or one of its attributes."""
    if isinstance(node, minidom.Attr):
        if value is None:
            element.removeAttribute(node.name)
        else:
            node.value = value
    elif value is not None:
        element.childNodes[:] = [document.createTextNode(value)]
    elif element.parentNode:
        element.parentNode.removeChild(element)
