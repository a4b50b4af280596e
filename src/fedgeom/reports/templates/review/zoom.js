// One picture on the whole screen, which the wheel, two fingers or the keys enlarge, and dragging moves.
const zoom = {
  MOST: 64,
  scale: 1,
  // The picture's offset from the middle of the frame, in pixels of the screen.
  x: 0,
  y: 0,
  pointers: new Map(),

  // The page's own picture shows at once, and the original takes its place if it can be loaded.
  open(row) {
    const [image, original, link] = [byId("zoom-image"), new Image(), byId("zoom-original")];
    const addresses = originalsOf(row);
    const describe = (text) => (byId("zoom-title").textContent = `${data.ids[row]} · ${text}`);
    describe("As this page holds it");
    showFirst(image, row in data.pictures ? [data.pictures[row]] : []);
    Object.assign(link, { hidden: !addresses.length, href: addresses.at(-1) ?? "" });
    this.original = original;
    original.onload = () => {
      if (this.original !== original) return;
      showFirst(image, [(link.href = original.src)]);
      describe(`The original, ${original.naturalWidth} × ${original.naturalHeight}`);
    };
    showFirst(original, addresses, () => addresses.length && this.original === original && describe("The original is not here, or this browser cannot show it"));
    byId("zoom").showModal();
    this.enlarge(0);
  },

  // Enlarge by a factor around a point of the screen, which by default is the middle.
  enlarge(factor, point) {
    const frame = byId("zoom-frame").getBoundingClientRect();
    const [x, y] = point ? [point.x - frame.x - frame.width / 2, point.y - frame.y - frame.height / 2] : [0, 0];
    const change = Math.max(1, Math.min(this.scale * factor, this.MOST)) / this.scale;
    this.scale *= change;
    this.move((this.x - x) * (change - 1), (this.y - y) * (change - 1));
  },

  // The picture's edge cannot be moved past the frame's.
  move(right, down) {
    const [frame, image] = [byId("zoom-frame"), byId("zoom-image")];
    const [width, height] = [image.naturalWidth || 1, image.naturalHeight || 1];
    const size = this.scale * Math.min(frame.clientWidth / width, frame.clientHeight / height);
    const within = (offset, spare) => Math.sign(offset) * Math.min(Math.abs(offset), Math.max(0, spare / 2));
    this.x = within(this.x + right, size * width - frame.clientWidth);
    this.y = within(this.y + down, size * height - frame.clientHeight);
    image.style.transform = `translate(${this.x}px, ${this.y}px) scale(${this.scale})`;
  },

  drag(event) {
    const last = this.pointers.get(event.pointerId);
    if (!last) return;
    const other = [...this.pointers.values()].find((each) => each !== last);
    const distance = (point) => Math.hypot(point.x - other.x, point.y - other.y) || 1;
    if (other) this.enlarge(distance(event) / distance(last), other);
    else this.move(event.x - last.x, event.y - last.y);
    this.pointers.set(event.pointerId, event);
  },
};

Object.assign(byId("zoom-frame"), {
  onwheel(event) {
    event.preventDefault();
    zoom.enlarge(Math.exp(-event.deltaY / 300), event);
  },
  onpointerdown(event) {
    event.currentTarget.setPointerCapture(event.pointerId);
    zoom.pointers.set(event.pointerId, event);
  },
  onpointermove: (event) => zoom.drag(event),
  onlostpointercapture: (event) => zoom.pointers.delete(event.pointerId),
});
byId("zoom-in").onclick = () => zoom.enlarge(1.5);
byId("zoom-out").onclick = () => zoom.enlarge(1 / 1.5);
byId("zoom-close").onclick = () => byId("zoom").close();
byId("zoom").onkeydown = (event) => {
  const direction = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] }[event.key];
  if (direction) zoom.move(80 * direction[0], 80 * direction[1]);
};
