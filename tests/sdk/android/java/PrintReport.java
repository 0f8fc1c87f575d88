import depute.example.Report;

/** Prints what the example prints under {@code am instrument}. */
public final class PrintReport {
  public static void main(String[] unused) throws Exception {
    System.out.print(Report.of(App.install()));
  }
}
