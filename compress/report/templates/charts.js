// Draws the charts whose options Python has put in the page, and saves them as files.
const { charts, themes } = JSON.parse(document.getElementById("drawing").textContent);
const darkMode = matchMedia("screen and (prefers-color-scheme: dark)");
const SAVED_MARGIN = 12;

// ECharts computes with colours, so it needs their values rather than CSS variables.
function themed(option, theme) {
  const json = JSON.stringify(option).replace(/var\(--([\w-]+)\)/g, (_, name) => themes[theme][name]);
  return { ...JSON.parse(json), animation: false, textStyle: { fontFamily: "sans-serif" } };
}

// The chart as an SVG document: light, and at its full width, whatever the screen.
function picture({ layouts: [{ option, height }], saved_width: width }) {
  const drawing = echarts.init(null, null, { renderer: "svg", ssr: true, width, height });
  drawing.setOption(themed(option, "light"));
  const inner = drawing.renderToSVGString();
  drawing.dispose();
  const [fullWidth, fullHeight] = [width + 2 * SAVED_MARGIN, height + 2 * SAVED_MARGIN];
  return `<svg xmlns="http://www.w3.org/2000/svg" width="${fullWidth}" height="${fullHeight}" viewBox="0 0 ${fullWidth} ${fullHeight}">
<rect width="100%" height="100%" fill="${themes.light.paper}"/>
<g transform="translate(${SAVED_MARGIN} ${SAVED_MARGIN})">${inner}</g></svg>\n`;
}

async function asPng(svg) {
  const image = new Image();
  image.src = `data:image/svg+xml,${encodeURIComponent(svg)}`;
  await image.decode();
  const canvas = new OffscreenCanvas(2 * image.width, 2 * image.height);
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  return canvas.convertToBlob();
}

// The items that have something to say, each once, row by row within each plot.
function stops(option) {
  const found = new Map();
  option.series.forEach((series, seriesIndex) => {
    series.data?.forEach((item, dataIndex) => {
      if (!item.tip || item.value === 0) return;
      const [column, row] = series.type === "heatmap" ? item.value : [seriesIndex, dataIndex];
      const plot = series.xAxisIndex ?? 0;
      found.set(`${plot} ${item.tip[0]}`, { seriesIndex, dataIndex, item, plot, row, column });
    });
  });
  return [...found.values()].sort((a, b) => a.plot - b.plot || a.row - b.row || a.column - b.column);
}

function mount(figure) {
  const chart = charts[figure.dataset.chart];
  const box = figure.querySelector(".chart");
  let drawing, layout, current;

  function draw() {
    layout = chart.layouts.find(({ min_width }) => min_width <= box.clientWidth);
    box.style.height = `${layout.height}px`;
    drawing ??= echarts.init(box, null, { renderer: "svg" });
    drawing.resize();
    drawing.setOption(themed(layout.option, darkMode.matches ? "dark" : "light"), true);
    current = undefined;
  }

  function showAt(lines, x, y) {
    const { left, top } = box.getBoundingClientRect();
    showTip(lines, left + x, top + y + 14);
  }

  function move({ key }) {
    const places = stops(layout.option);
    const from = places[current];
    const step = key === "ArrowRight" || key === "ArrowDown" ? 1 : -1;
    const vertical = key === "ArrowUp" || key === "ArrowDown";
    const neighbour = places.findIndex(
      (stop) => vertical && stop.plot === from?.plot && stop.column === from.column && stop.row === from.row + step,
    );
    current = neighbour >= 0 ? neighbour : from ? (current + step + places.length) % places.length : 0;
    const { seriesIndex, dataIndex, item, row } = places[current];
    drawing.dispatchAction({ type: "downplay" });
    drawing.dispatchAction({ type: "highlight", seriesIndex, dataIndex });
    const point = Array.isArray(item.value) ? item.value.slice(0, 2) : [0, row];
    showAt(item.tip, ...drawing.convertToPixel({ seriesIndex }, point));
    tip.scrollIntoView({ block: "nearest" });
  }

  draw();
  let width = box.clientWidth;
  new ResizeObserver(() => {
    if (box.clientWidth && box.clientWidth !== width) {
      width = box.clientWidth;
      requestAnimationFrame(draw);
    }
  }).observe(box);
  darkMode.addEventListener("change", draw);

  drawing.on("mousemove", ({ data, event }) => data?.tip && showAt(data.tip, event.offsetX, event.offsetY));
  drawing.on("mouseout", hideTip);
  // A tap is how a finger asks for the tip, so only a mouse's click leaves the chart.
  drawing.on("click", ({ data, event }) => data?.cut && !event.zrByTouch && showCut(data.cut));
  box.addEventListener("keydown", (event) => {
    if (event.key.startsWith("Arrow")) {
      event.preventDefault();
      move(event);
    } else if (event.key === "Enter") {
      const cut = stops(layout.option)[current]?.item.cut;
      if (cut) showCut(cut);
    }
  });

  figure.querySelector("[data-save=svg]").onclick = () =>
    download(`${chart.name}.svg`, new Blob([picture(chart)], { type: "image/svg+xml" }));
  figure.querySelector("[data-save=png]").onclick = async () =>
    download(`${chart.name}.png`, await asPng(picture(chart)));

  // A drawn chart has the screen's width and theme, so paper gets the saved picture.
  const printed = figure.appendChild(document.createElement("div"));
  printed.className = "printed";
  addEventListener("beforeprint", () => {
    const { documentElement } = new DOMParser().parseFromString(picture(chart), "image/svg+xml");
    printed.replaceChildren(documentElement);
  });
}
