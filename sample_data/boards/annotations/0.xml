<annotation>
<filename>0.png</filename>
<object><name>triangle</name><bndbox><xmin>2</xmin><ymin>4</ymin><xmax>18</xmax><ymax>20</ymax></bndbox></object>
</annotation>
