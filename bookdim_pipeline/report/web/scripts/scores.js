// The two scores, as selected in the URL. Tables and book pages share these objects,
// so that a book has the same value everywhere.
const ORDER2_DIMENSIONS_NOTE =
  "Rough variety is the number of wholly unrelated reviews that would be as varied as a book's own. " +
  "It needs fewer reviews than entropy, but has no likely range, so small gaps may be luck.";
const OMITTED_SCORE_REASON =
  "This page leaves out the scores of the least-read books. The run's tables have it.";

// `criticalRatio` comes from core/significance.py, and allows for the number of comparisons.
function isSignificant(difference, error, otherError, criticalRatio) {
  return difference * difference > criticalRatio * criticalRatio * (error * error + otherError * otherError);
}

const entropyScoreCache = new Map();

// Shows the failed checks of the selected entropy score, and hides those of the other.
function showEntropyWarnings(hasRanking = true) {
  const { name } = EntropyScore.getSelected();
  for (const element of document.querySelectorAll("[data-score]"))
    element.hidden = !hasRanking || element.dataset.score !== name;
}

class EntropyScore {
  static getSelected() {
    const requested = router.getParameter("view") === "entropy" && router.getParameter("score");
    const name = ["entropy", "entropy_adjusted"].includes(requested) ? requested : data.entropy.headline;
    if (!entropyScoreCache.has(name)) entropyScoreCache.set(name, new EntropyScore(name));
    return entropyScoreCache.get(name);
  }

  constructor(name) {
    this.name = name;
    this.label = name === "entropy" ? "Entropy" : "Adjusted entropy";
    this.count = data.entropy.count;
    this.value = books[name];
    for (const suffix of ["low", "high", "error", "rank"]) this[suffix] = books[`${name}_${suffix}`];
    this.order = sortByRank(this.rank);
    // A scan in the order of the ranking is several times as fast as one by rows.
    this.rankedValues = Float64Array.from(this.order.map((row) => this.value[row]));
    this.rankedErrors = Float64Array.from(this.order.map((row) => this.error[row]));
  }

  formatValue(row) {
    return this.value[row].toFixed(3);
  }

  formatInterval(row) {
    return `${this.low[row].toFixed(3)}–${this.high[row].toFixed(3)}`;
  }

  differsSignificantly(row, other) {
    const difference = this.value[row] - this.value[other];
    return isSignificant(difference, this.error[row], this.error[other], data.entropy.pair_critical_ratio);
  }

  // Returns the best and worst rank among the books that do not differ significantly from `row`,
  // allowing for all pairs of the ranking.
  getRankRange(row) {
    const { rankedValues: values, rankedErrors: errors } = this;
    const ownIndex = this.order.indexOf(row);
    const criticalRatio = data.entropy.ranking_critical_ratio;
    const countTies = (from, to) => {
      let count = 0;
      for (let other = from; other < to; other++) {
        const difference = values[ownIndex] - values[other];
        if (!isSignificant(difference, errors[ownIndex], errors[other], criticalRatio)) count++;
      }
      return count;
    };
    return [this.rank[row] - countTies(0, ownIndex), this.rank[row] + countTies(ownIndex + 1, values.length)];
  }

  // Returns how many other books of `rows` do not differ significantly from `row`.
  countTies(row, rows) {
    const { value, error } = this;
    const criticalRatio = data.entropy.ranking_critical_ratio;
    const isTie = (other) =>
      !isSignificant(value[row] - value[other], error[row], error[other], criticalRatio);
    return rows.filter(isTie).length - 1;
  }

  // Describes the first of `rows`, which are in the order of the ranking, and whether its lead is significant.
  describeLeader(rows = this.order) {
    const [first] = rows;
    const scope = rows.length < this.order.length ? " in this list" : "";
    if (!rows.length) return "No scored book passes these filters.";
    if (rows.length === 1)
      return [
        createBookLink(first),
        ` is the only book${scope} with a score, so there is nothing to rank it against.`,
      ];
    const tieCount = rows === this.order ? this.getRankRange(first)[1] - 1 : this.countTies(first, rows);
    const behindCount = rows.length - 1 - tieCount;
    const lead = [
      createBookLink(first),
      ` is the most many-sided of ${formatInteger(rows.length)} books${scope}`,
    ];
    if (!tieCount)
      return [lead, ", and surely so: its lead over every other is more than the luck of who wrote."];
    if (!behindCount)
      return [lead, ", but no other is surely behind it: the order may be the luck of who wrote."];
    return [
      lead,
      `, but ${formatCount(tieCount, "other")} cannot be told from it. It is surely ahead of the remaining ${formatInteger(behindCount)}.`,
    ];
  }
}

// Returns why the book has no "entropy" or "appeal", in whole sentences from missing_scores.py.
function getMissingScoreReason(scoreName, row) {
  return data[`${scoreName}_reasons`][books[`${scoreName}_reason`][row]] ?? OMITTED_SCORE_REASON;
}

const getUnscoredReason = (row) => getMissingScoreReason("entropy", row);

// Returns copies of the warnings that the view `selector` shows above its ranking.
function copyFailedChecks(selector) {
  return Array.from(document.querySelectorAll(`${selector} .failed-check`), (element) =>
    element.cloneNode(true),
  );
}

const appealScoreCache = new Map();

// Only the run's configured like threshold has intervals.
class AppealScore {
  static getSelected() {
    const { thresholds } = data.appeal;
    const percentile = router.getParameter("view") === "gems" && router.getParameter("bar");
    const requested = thresholds.find((item) => item.step !== null && String(item.percentile) === percentile);
    const threshold = requested ?? thresholds.find((item) => item.step === null);
    if (!appealScoreCache.has(threshold)) appealScoreCache.set(threshold, new AppealScore(threshold));
    return appealScoreCache.get(threshold);
  }

  constructor(threshold) {
    this.threshold = threshold;
    this.hasIntervals = threshold.step === null;
    this.count = data.appeal.count;
    this.value = this.hasIntervals ? books.appeal : books[`curve_${threshold.step}`];
    if (this.hasIntervals) {
      this.low = books.appeal_low;
      this.high = books.appeal_high;
      this.rank = books.appeal_rank;
      this.gemRank = books.gem;
    } else {
      this.rankByValue();
    }
  }

  rankByValue() {
    const { value } = this;
    const gems = books.gem;
    this.rank = new Float64Array(value.length).fill(NaN);
    this.gemRank = this.rank.slice();
    const order = sortRows((row) => Math.round((1 - value[row]) * 1e4));
    const gemOrder = order.filter((row) => hasValue(gems[row]));
    this.count = order.length; // the books that the page omits have no rank at this threshold
    for (const [ranks, rows] of [
      [this.rank, order],
      [this.gemRank, gemOrder],
    ]) {
      rows.forEach((row, index) => (ranks[row] = index + 1));
      rankOrderCache.set(ranks, rows);
    }
  }

  formatValue(row) {
    return formatPercent(this.value[row]);
  }

  formatInterval(row) {
    return this.hasIntervals ? formatPercentRange(this.low[row], this.high[row]) : null;
  }

  // Returns whether the appeal of `row` is significantly higher than that of `other`.
  isAhead(row, other, criticalRatio) {
    const getError = (book) => (this.high[book] - this.low[book]) / data.appeal.interval_width_in_errors;
    const difference = this.value[row] - this.value[other];
    return difference > 0 && isSignificant(difference, getError(row), getError(other), criticalRatio);
  }
}

// Summarizes both scores of a book, for lists that are ranked by neither.
function summarizeScores(row) {
  const work = getWorkRow(row);
  const parts = work === row ? [] : ["one edition"];
  if (data.entropy && hasValue(books.entropy[row])) {
    const entropy = EntropyScore.getSelected();
    parts.push(`${formatOrdinal(entropy.rank[row])} of ${formatInteger(entropy.count)} for many-sidedness`);
  }
  if (data.appeal && hasValue(books.appeal[work])) {
    const appeal = AppealScore.getSelected();
    parts.push(`appeal ${appeal.formatValue(work)}`);
    if (hasValue(books.gem[work])) parts.push(`gem no. ${formatInteger(appeal.gemRank[work])}`);
  }
  return parts.join(" · ") || "no score";
}
