// Draws a book's reviews beside a typical book's. review_maps.py computes the distances.
// A dot's radius is its review's distance from the book's other reviews, on one scale for all books.
const MAP_RADIUS = 92;
const MAP_HOLE_RADIUS = 4;
const MAP_HINT = "Point at a dot, tap it, or use the arrow keys to read about its review.";
const STAR_GROUPS = [
  { className: "loved", label: "4 or 5 stars", minStars: 4, shape: "M0 -3a3 3 0 1 0 .01 0z" },
  { className: "neutral", label: "3 stars", minStars: 3, shape: "M-2.3 -2.3h4.6v4.6h-4.6z" },
  { className: "disliked", label: "under 3 stars", minStars: 0.01, shape: "M0 -3.8l3.6 6.4h-7.2z" },
  { className: "unrated", label: "no stars", minStars: 0, shape: "M0 -2.5a2.5 2.5 0 1 0 .01 0z" },
];

const getStarGroup = (stars) => STAR_GROUPS.find(({ minStars }) => stars >= minStars);
const toCartesian = (radius, angle) => [radius * Math.sin(angle), -radius * Math.cos(angle)];

function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return setChildren(element, children);
}

class ReviewMap {
  constructor(row, dotCount, score) {
    const { books: maps, scale } = data.entropy.review_maps;
    const { distances, stars, topics, sentences, adjustment, mean_distance: meanDistance } = maps[row];
    const shift = score.name === "entropy_adjusted" ? adjustment : 0;
    const toRadius = (distance) => {
      const fraction = (distance + shift - scale[0]) / (scale[1] - scale[0] || 1);
      return MAP_HOLE_RADIUS + (MAP_RADIUS - MAP_HOLE_RADIUS) * clamp(fraction, 0, 1);
    };
    this.row = row;
    this.meanRadius = toRadius(meanDistance);
    // Topic 0 is no topic. Its sector is the last.
    this.dots = distances
      .slice(0, dotCount)
      .map((distance, index) => ({
        radius: toRadius(distance),
        stars: stars[index],
        topic: topics[index],
        sentence: sentences?.[index],
      }))
      .sort((a, b) => !a.topic - !b.topic || a.topic - b.topic || b.stars - a.stars);
    this.dots.forEach((dot, index) => ([dot.x, dot.y] = toCartesian(dot.radius, this.getAngle(index + 0.5))));
  }

  getAngle(dotIndex) {
    return (2 * Math.PI * dotIndex) / this.dots.length;
  }

  countDotsBeyond(radius) {
    return this.dots.filter((dot) => dot.radius > radius).length;
  }

  drawSectors(hasNumbers) {
    const sectors = Map.groupBy(this.dots.keys(), (index) => this.dots[index].topic);
    return [...sectors].map(([topic, indices]) => {
      const [x2, y2] = toCartesian(MAP_RADIUS + 4, this.getAngle(indices[0]));
      const [x, y] = toCartesian(MAP_RADIUS + 11, this.getAngle(indices[0] + indices.length / 2));
      return [
        sectors.size > 1 && createSvgElement("line", { x2, y2 }),
        hasNumbers && topic > 0 && createSvgElement("text", { x, y }, String(topic)),
      ];
    });
  }

  // `readout` receives the description of the dot that the user selects.
  draw(typicalRadius, readout, hasNumbers) {
    const marker = createSvgElement("circle", { class: "marker", r: 0 });
    const svg = createSvgElement(
      "svg",
      {
        viewBox: "-110 -110 220 220",
        role: "img",
        tabindex: 0,
        "aria-label": `A map of ${formatCount(this.dots.length, "review")} of ${data.titles[this.row]}`,
      },
      createSvgElement("circle", { class: "average", r: this.meanRadius }),
      this.drawSectors(hasNumbers),
      this.dots.map(({ x, y, stars }) => {
        const { className, shape } = getStarGroup(stars);
        return createSvgElement("path", { class: className, d: shape, transform: `translate(${x} ${y})` });
      }),
      createSvgElement("circle", { class: "typical", r: typicalRadius }),
      marker,
    );
    let selectedIndex = -1;
    const selectDot = (index) => {
      if (index === selectedIndex && marker.getAttribute("r") !== "0") return;
      selectedIndex = index;
      const dot = this.dots[index];
      for (const other of svg.closest(".review-maps").querySelectorAll(".marker")) other.setAttribute("r", 0);
      for (const [name, value] of Object.entries({ cx: dot.x, cy: dot.y, r: 6 }))
        marker.setAttribute(name, value);
      setChildren(readout, this.describeDot(dot));
    };
    svg.onpointermove = svg.onpointerdown = ({ clientX, clientY }) => {
      const point = new DOMPoint(clientX, clientY).matrixTransform(svg.getScreenCTM().inverse());
      const distances = this.dots.map(({ x, y }) => Math.hypot(x - point.x, y - point.y));
      const minDistance = Math.min(...distances);
      if (minDistance < 15) selectDot(distances.indexOf(minDistance));
    };
    svg.onkeydown = ({ key }) => {
      const step = { ArrowRight: 1, ArrowLeft: -1 }[key];
      if (step) selectDot((Math.max(selectedIndex, -step) + step + this.dots.length) % this.dots.length);
    };
    return svg;
  }

  describeDot({ stars, topic, sentence }) {
    const keywords = data.entropy.topics[this.row]?.find((item) => item.topic === topic)?.keywords;
    const facts = [
      data.titles[this.row],
      stars ? formatCount(stars, "star") : "no stars",
      keywords?.slice(0, 3).join(", "),
    ];
    return [
      createNoteLine(facts.filter(Boolean).join(" · ")),
      sentence === "" &&
        createNoteLine("It is not quoted: it may hold a spoiler, or has no short, whole sentence."),
      createQuote(sentence),
    ];
  }
}

function renderReviewMaps(row) {
  const score = EntropyScore.getSelected();
  if (!hasValue(score.value[row])) return null;
  const { books: maps, typical_row: typicalRow } = data.entropy.review_maps;
  const title = createHeading("How far its reviews differ");
  if (!maps[row]) {
    const mapCount = formatInteger(Object.keys(maps).length);
    return [
      title,
      createNote(
        `This page maps the reviews of ${mapCount} books, among the highest ranked and the most reviewed.`,
      ),
    ];
  }
  const rows = [...new Set([row, typicalRow])];
  const dotCount = Math.min(...rows.map((item) => maps[item].distances.length));
  const [own, typical = own] = rows.map((item) => new ReviewMap(item, dotCount, score));
  const readout = createElement("div", { className: "readout", role: "status" }, createNoteLine(MAP_HINT));
  const createFigure = (map, ...caption) =>
    createElement(
      "figure",
      {},
      map.draw(typical.meanRadius, readout, map === own),
      createElement("figcaption", { className: "note" }, caption),
    );
  return [
    title,
    createParagraph(describeSpread(own, typical, score)),
    createElement(
      "div",
      { className: "review-maps" },
      createFigure(own, "This book"),
      own !== typical && createFigure(typical, "A typical book: ", createBookLink(typicalRow)),
    ),
    renderMapLegend([...own.dots, ...typical.dots]),
    readout,
    createNote(
      "The shaded disc reaches the book's average distance, and the dashed ring the typical book's.",
      score.name === "entropy_adjusted" &&
        " Like the score, the distances allow for the reviews' length, stars and source.",
      own.dots.some((dot) => dot.topic) &&
        " Each review is in the slice of its nearest topic, numbered as below.",
    ),
    describeTopicCount(own),
  ];
}

function renderMapLegend(dots) {
  const groups = STAR_GROUPS.filter((group) => dots.some(({ stars }) => getStarGroup(stars) === group));
  const items = groups.map(({ className, shape, label }) => [
    createSvgElement(
      "svg",
      { viewBox: "-5 -5 10 10", "aria-hidden": true },
      createSvgElement("path", { class: className, d: shape }),
    ),
    label,
  ]);
  return Object.assign(createList(items), { className: "legend note" });
}

function describeSpread(own, typical, score) {
  const introduction =
    "Each dot is a review. The farther out it lies, the less it has in common with the book's other reviews. " +
    "The score rises with that spread.";
  if (score.count === 1) return introduction;
  if (own === typical) return `${introduction} This is the typical book, with which the others are compared.`;
  const [ownCount, typicalCount] = [own, typical].map((map) => map.countDotsBeyond(typical.meanRadius));
  return [
    `${introduction} Of its ${own.dots.length} dots, ${formatCount(ownCount, "lies", "lie")} outside the dashed ring, `,
    `against ${typicalCount} of the typical book's. It scores ${score.formatValue(own.row)}, and the typical book `,
    `${score.formatValue(typical.row)}. `,
    createLink({ vs: data.keys[typical.row] }, "See whether that gap is more than luck", "screen-only"),
  ];
}

function describeTopicCount({ row, dots }) {
  const topicCount = data.entropy.topics[row]?.length;
  if (topicCount === undefined) return null;
  const unassignedCount = dots.filter((dot) => !dot.topic).length;
  return createParagraph(
    "The score does not count topics. A topic needs several reviewers who write about the same thing, so a book " +
      "whose reviewers each go their own way can have a high score and few topics.",
    topicCount > 0 &&
      ` This book has ${formatCount(topicCount, "topic")}, and ${unassignedCount} of these ${dots.length} reviews ` +
        `${unassignedCount === 1 ? "is" : "are"} in none.`,
  );
}
