// Plays {columns, rows, parts} from stdin into @xterm/headless, and prints the screen after each part.
const { Terminal } = require("@xterm/headless");

const colour = (isDefault, isRgb, value) =>
  isDefault ? null : isRgb ? [value >> 16, (value >> 8) & 255, value & 255] : value;

const describe = (cell) => [
  cell.getWidth() ? cell.getChars() || " " : "",
  colour(cell.isFgDefault(), cell.isFgRGB(), cell.getFgColor()),
  colour(cell.isBgDefault(), cell.isBgRGB(), cell.getBgColor()),
  ...[cell.isBold(), cell.isDim(), cell.isItalic(), cell.isUnderline(), cell.isInverse()].map(Boolean),
];

async function main() {
  const { columns, rows, parts } = JSON.parse(require("fs").readFileSync(0, "utf8"));
  const terminal = new Terminal({ cols: columns, rows, allowProposedApi: true, logLevel: "off" });
  const screens = [];
  for (const part of parts) {
    await new Promise((done) => terminal.write(part, done));
    const buffer = terminal.buffer.active;
    const line = (y) => Array.from({ length: columns }, (_, x) => describe(buffer.getLine(y).getCell(x)));
    screens.push({
      cells: Array.from({ length: rows }, (_, y) => line(buffer.baseY + y)),
      cursor: [Math.min(buffer.cursorX, columns - 1), buffer.cursorY],
    });
  }
  console.log(JSON.stringify(screens));
}

main();
