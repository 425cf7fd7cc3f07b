"""The roles of a table's columns: the known header names, and the `--columns` option that overrides them."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from crowdtally.errors import DatasetError, UsageError

# Names are compared after `normalize_header`. The first alias that is present wins, and a column has one role.
ALIASES = {
    "image": (
        "image imagepath imagename imagefile imagefilename filename filepath file path images img imgname imgpath "
        "photo picture imageid frame"
    ),
    "x": "x xcoord xcoordinate coordx posx xpos xposition positionx pointx pixelx imagex markerx xm axis1 centroid1",
    "y": "y ycoord ycoordinate coordy posy ypos yposition positiony pointy pixely imagey markery ym axis0 centroid0",
    "center_x": "centerx centrex xcenter xcentre cx xc centroidx xcentroid",
    "center_y": "centery centrey ycenter ycentre cy yc centroidy ycentroid",
    "left": "left xmin minx x0 x1 xtl xleft topleftx bx bboxx boxx bboxleft bbleft",
    "top": "top ymin miny y0 y1 ytl ytop toplefty by bboxy boxy bboxtop bbtop",
    "right": "right xmax maxx x2 x1 xbr xright bottomrightx bboxright",
    "bottom": "bottom ymax maxy y2 y1 ybr ybottom bottomrighty bboxbottom",
    "width": "bboxwidth boxwidth bbwidth bboxw boxw w width",
    "height": "bboxheight boxheight bbheight bboxh boxh h height",
    "image_width": "imagewidth imgwidth imagew imgw",
    "image_height": "imageheight imgheight imageh imgh",
    "class": (
        "class classname label category species classes labels categories labelname categoryname speciesname "
        "classlabel classification commonname scientificname taxon animal objectclass celltype cls classid "
        "categoryid labelid speciesid speciescode type objecttype kind counter"
    ),
    "split": "split subset",
    "source": "source",
    "via_shape": "regionshapeattributes",
    "via_attributes": "regionattributes",
}
# The sets of roles that locate an object. The first set that is complete applies.
GEOMETRIES = (
    ("center_x", "center_y", "width", "height"),
    ("x", "y", "left", "top"),  # a point beside its bounding box, as in ImageJ's Results
    ("left", "top", "right", "bottom"),
    ("x", "y", "right", "bottom"),
    ("x", "y", "width", "height"),
    ("left", "top", "width", "height"),
    ("x", "y"),
    ("center_x", "center_y"),
)
GEOMETRY_ROLES = frozenset(role for geometry in GEOMETRIES for role in geometry)
# Header names that change the meaning of the other columns.
AMBIGUOUS_NAMES = {
    "vertexindex": "the rows are vertices of napari shapes; save a points layer",
    "axis2": "the points have more than two axes; name those of the image, such as --columns y=axis-1,x=axis-2",
    "centroid2": "the points have three axes; name those of the image, such as --columns y=centroid-1,x=centroid-2",
    "x3": "the rows are polygons; name two opposite corners, such as --columns left=x1,top=y1,right=x3,bottom=y3",
}
SYNTAX_HINT = "expected every column in order, such as id,x,y, or ROLE=HEADER pairs, such as x=Column,y=Row"

type ColumnsArgument = str | Sequence[str] | Mapping[str, str | int]


class ColumnSelection(NamedTuple):
    """A parsed `--columns` value. It has either header names or indices."""

    names_by_role: dict[str, str]  # an empty name disables the role
    indices_by_role: dict[str, int]
    column_count: int | None = None  # set if every column is listed


def normalize_header(cell: str) -> str:
    """Return `cell` in lower case, without punctuation and without a unit of pixels."""
    return re.sub(r"(?<=.)(px|pixels?)$", "", re.sub(r"[\W_]", "", cell).lower())


def select_geometry(roles: Collection[str]) -> tuple[str, ...]:
    """Return the roles that hold coordinates; none if `roles` locate nothing."""
    geometry = next((geometry for geometry in GEOMETRIES if all(role in roles for role in geometry)), ())
    return geometry[:2] if geometry[2:] == ("left", "top") else geometry


def match_aliases(cells: Sequence[str], excluded_indices: Collection[int] = ()) -> dict[str, int]:
    """Return the index of the column for each role that the header `cells` names."""
    indices_by_name: dict[str, int] = {}
    for index, cell in enumerate(cells):
        if index not in excluded_indices:
            indices_by_name.setdefault(normalize_header(cell), index)
    indices_by_role = {}
    for role, aliases in ALIASES.items():
        if name := next((name for name in aliases.split() if name in indices_by_name), None):
            indices_by_role[role] = indices_by_name.pop(name)
    return indices_by_role


def match_header(cells: Sequence[str], names_by_role: Mapping[str, str]) -> dict[str, int] | None:
    """Return the index of each role, or None if `cells` is not a header. `names_by_role` overrides the aliases."""
    names = [normalize_header(cell) for cell in cells]
    selected_names = {role: normalize_header(name) for role, name in names_by_role.items() if name}
    if not all(name in names for name in selected_names.values()):
        return None
    selected_indices = {role: names.index(name) for role, name in selected_names.items()}
    overridden_roles = {*names_by_role, *(GEOMETRY_ROLES if select_geometry(selected_indices) else ())}
    columns = match_aliases(cells, selected_indices.values())
    columns = {role: index for role, index in columns.items() if role not in overridden_roles} | selected_indices
    return columns if select_geometry(columns) or {"image", "via_shape"} <= columns.keys() else None


def parse_role(name: str) -> str:
    if not (roles := match_aliases([name])):
        known_roles = ", ".join(role for role in ALIASES if not role.startswith("via_"))
        raise UsageError(f"--columns: unknown role {name!r}; the roles are {known_roles}")
    return next(iter(roles))


def parse_columns(columns: ColumnsArgument) -> ColumnSelection:
    """Parse a list of all columns (`id,x,y`), or roles with header names (`x=Column`) or numbers from 1 (`x=2`)."""
    if isinstance(columns, Mapping):
        columns = [f"{role}={name}" for role, name in columns.items()]
    items = [item.strip() for item in (columns.split(",") if isinstance(columns, str) else columns)]
    pairs = [item.split("=", 1) for item in items if "=" in item]
    names_by_role = {parse_role(role): name.strip() for role, name in pairs}
    if not pairs:
        selection = ColumnSelection({}, match_aliases(items), len(items))
    elif len(names_by_role) < len(items):
        raise UsageError(f"--columns {','.join(items)}: {SYNTAX_HINT}, with each role once")
    elif all(name.isdecimal() and int(name) > 0 for name in names_by_role.values()):
        selection = ColumnSelection({}, {role: int(name) - 1 for role, name in names_by_role.items()})
    else:
        return ColumnSelection(names_by_role, {})
    if not select_geometry(selection.indices_by_role):
        raise UsageError(f"--columns {','.join(items)}: names neither x and y nor a box; {SYNTAX_HINT}")
    return selection


def check_unique_names(cells: Sequence[str], columns: Mapping[str, int], line_number: int) -> None:
    names = [normalize_header(cell) for cell in cells]
    for index in columns.values():
        if names.count(names[index]) > 1:
            raise DatasetError(
                f"line {line_number}: the header has several columns named {names[index]!r}; "
                "choose by number, such as --columns x=1,y=2"
            )
