# An AMD or Intel GPU. Only members of the host's render group may open it.
services:
  vgf-serve:
    devices:
      - /dev/dri:/dev/dri
    group_add:
      - ${RENDER_GROUP:?set it to the output of stat -c %g /dev/dri/renderD128}
